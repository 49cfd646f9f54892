"""The site file, changed in place."""

import codecs
import re
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.web.standin import SITE
from wattherd.errors import UserError
from wattherd.site import read_site
from wattherd.site.edit import rewrite, set_entries, set_keys

SECTIONS = '''\
[site]
name = """not a heading:
[[bands]]
# nor a comment"""

# quiet
[[bands]]  # first
  up_to_watts = 1_000   # one
  nodes = 3
# nodes = 4

# busy
[[ "bands" ]]
"up_to_watts" = 2000.0 # two
nodes = 2 # "quoted" #twice

# the nodes
[[nodes]]
mac = [
  "a", # left
  "b#", # right
]'''
INLINE = """\
bands = [  # by load
  { up_to_watts = 1000, nodes = 3 },  # quiet
  # between
  { up_to_watts = 2000, nodes = 2 },  # busy
]
[site]  # here
"""
BANDS = st.lists(
    st.fixed_dictionaries({"up_to_watts": st.sampled_from([1000, 2000, 2.5]), "nodes": st.integers(1, 3)}), max_size=4
)


@pytest.mark.parametrize("text", [SECTIONS, INLINE, SITE, "[site]\n# nothing yet"])
@given(new=BANDS)
def test_any_change_gives_those_entries_and_keeps_every_comment(text, new):
    before = tomllib.loads(text)
    changed = set_entries(text, "bands", before.get("bands", []), new)
    assert {"bands": [], **tomllib.loads(changed)} == {**before, "bands": new}
    assert [comment for comment in re.findall(r"# .*", text) if comment not in changed] == []


def test_only_the_changed_value_is_touched():
    assert set_keys(SITE, "limits", 0, {"watts": 6500.0}) == SITE.replace("6000  #", "6500  #")
    assert set_keys(SITE, "nodes", 0, {"off_watts": 1.5}) == SITE + "off_watts = 1.5\n"


def test_adding_and_removing_leaves_the_text_as_it_was():
    old = tomllib.loads(SITE)["bands"]
    new = [*old, {"up_to_watts": 9000, "nodes": 1}]
    added = set_entries(SITE, "bands", old, new)
    assert "nodes = 12\n\n[[bands]]\nup_to_watts = 9000\nnodes = 1\n\n# Twelve old desktops.\n[[nodes]]" in added
    assert set_entries(added, "bands", new, old) == SITE


def test_a_comment_stays_with_its_entry_when_the_one_before_goes():
    changed = set_entries(SECTIONS, "bands", tomllib.loads(SECTIONS)["bands"], [{"up_to_watts": 2000, "nodes": 1}])
    assert '"up_to_watts" = 2000.0 # two\nnodes = 1 # "quoted"' in changed


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")],
)
def test_the_file_keeps_its_encoding_line_ends_mode_and_link(tmp_path, mark, encoding):
    real, link, text = (
        tmp_path / "real.toml",
        tmp_path / "site.toml",
        SITE.replace("floor", "étage").replace("\n", "\r\n"),
    )
    real.write_bytes(mark + text.encode(encoding))
    real.chmod(0o664)
    link.symlink_to(real)
    rewrite(link, lambda text: set_keys(text, "limits", 0, {"watts": 6500}))
    assert real.read_bytes() == mark + text.replace("6000", "6500").encode(encoding)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o664)


def test_an_invalid_result_or_an_editors_save_stops_the_write(tmp_path):
    path = tmp_path / "site.toml"
    path.write_text(SITE)
    with pytest.raises(UserError, match="watts must be at least 0"):
        rewrite(path, lambda text: set_keys(text, "limits", 0, {"watts": -1}))
    with pytest.raises(UserError, match="saved by someone else"):
        rewrite(path, lambda text: path.write_text(text + "# mine\n") and text)
    assert path.read_text() == SITE + "# mine\n"
    assert list(tmp_path.iterdir()) == [path]


def test_writers_at_the_same_time_all_land(tmp_path):
    path = tmp_path / "site.toml"
    path.write_text(SITE)

    def raise_by_one(text):
        return set_keys(text, "limits", 0, {"watts": tomllib.loads(text)["limits"][0]["watts"] + 1})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: rewrite(path, raise_by_one), range(8)))
    assert read_site(path).limits[0].watts == 6008
