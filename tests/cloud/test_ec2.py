"""The calls to EC2, against moto's server."""

import json

import pytest

from tests.cloud.aws import REGION
from tests.helpers import free_port, until, wattherd
from tests.nodes.sites import NODES, site_of
from wattherd.cloud.ec2 import Ec2
from wattherd.cloud.lifecycle import Ec2Error
from wattherd.cloud.prices import PriceBook, PricePoller
from wattherd.cloud.probe import probe_pool
from wattherd.cloud.ssh import Keyring
from wattherd.cloud.state import AccountRegion, Instance, Launch
from wattherd.site.pools import AMAZON_LINUX

pytestmark = pytest.mark.cloud


def pool_of(aws, **keys):
    return site_of(NODES + aws.pool(**keys)).pools[0]


def offers_of(pool, folder):
    book = PriceBook(pool, folder, Ec2())
    assert book.refresh() == []
    return book.offers()


def test_both_architectures_and_markets_are_priced_launched_tagged_and_ended(bare_aws, tmp_path):
    aws, ec2, keyring = bare_aws, Ec2("this-site"), Keyring(tmp_path / "keys")
    aws.spot["c6g.large", "eu-west-1a"] = 0.02
    subnet = next(each for each in aws.ec2.describe_subnets()["Subnets"] if each["AvailabilityZone"] == "eu-west-1a")
    keys = {"images": {f"{REGION}/arm64": "ami-87654321"}, "subnets": {"eu-west-1a": subnet["SubnetId"]}}
    pool = pool_of(aws, types=["c5.large", "c6g.l*"], max_usd_per_hour=0.5, setup="#" + "'" * 11_999, **keys)
    offers = offers_of(pool, tmp_path)
    assert [(offer.kind.arch, offer.market, offer.usd_per_hour) for offer in offers] == [
        ("x86_64", "on-demand", 0.1),
        ("x86_64", "spot", 0.03),
        ("aarch64", "on-demand", 0.08),
        ("aarch64", "spot", 0.02),
    ]
    for number, offer in enumerate(offers):
        instance = Instance.of(pool, "cloud1", f"token{number}", offer, "ann", 0.0)
        keyring.make(instance.token)
        assert len(script := keyring.user_data(instance, pool)) < 16_000
        assert ec2.launch(instance, pool, script) == ec2.launch(instance, pool, keyring.user_data(instance, pool))
    asked = aws.asked("RunInstances")[::2]
    assert [each["ImageId"] for each in asked] == ["ami-12345678"] * 2 + ["ami-87654321"] * 2
    assert [each.get("InstanceMarketOptions.SpotOptions.MaxPrice") for each in asked] == [None, "0.500000"] * 2
    assert {each["SubnetId"] for each in asked} == {subnet["SubnetId"]}
    volumes = aws.ec2.describe_volumes(Filters=[{"Name": "tag:wattherd:site", "Values": ["this-site"]}])["Volumes"]
    rows = ec2.listing(instance.place)
    assert (len(volumes), sorted(row.token for row in rows)) == (4, ["token0", "token1", "token2", "token3"])
    assert Ec2("another-site").listing(instance.place) == []
    for row in rows:
        ec2.terminate(instance.place, row.id)
    assert [bool(row.ended) for row in ec2.listing(instance.place)] == [True] * 4


def test_each_error_is_of_its_kind_and_is_tried_once(bare_aws, tmp_path):
    pool, ec2 = pool_of(bare_aws), Ec2()
    instance = Instance.of(pool, "cloud1", "token", offers_of(pool, tmp_path)[0], "ann", 0.0)
    instance_types = {
        "InsufficientInstanceCapacity": "capacity",
        "SpotMaxPriceTooLow": "capacity",
        "InternalError": "unknown",
    }
    instance_types |= {
        "VcpuLimitExceeded": "quota",
        "RequestLimitExceeded": "throttled",
        "UnauthorizedOperation": "refused",
    }
    for code, kind in instance_types.items():
        bare_aws.refuse = lambda asked, code=code: code
        with pytest.raises(Ec2Error, match=code) as caught:
            ec2.launch(instance, pool, "")
        assert caught.value.kind == kind
    assert len(bare_aws.asked("RunInstances")) == len(instance_types)
    with pytest.raises(Ec2Error, match="cannot be reached"):
        ec2.listing(instance.place._replace(endpoint_url=f"http://127.0.0.1:{free_port()}"))


def test_the_pool_keeps_its_prices_fresh_and_a_file_stands_in_for_the_pricing_api(bare_aws, tmp_path):
    bare_aws.refuse = lambda asked: asked["Action"] == "GetProducts" and "AccessDeniedException"
    (tmp_path / "prices.csv").write_text(f"region,instance_type,on_demand_usd_per_hour\n{REGION},c5.large,0.5\n")
    poller = PricePoller(pool_of(bare_aws, prices="prices.csv", poll_seconds=0.05), tmp_path, Ec2())
    try:
        until(lambda: [offer.usd_per_hour for offer in poller.offers] == [0.5, 0.03, 0.04], "the prices")
        bare_aws.spot["c5.large", "eu-west-1a"] = 0.07
        until(lambda: poller.offers[1].usd_per_hour == 0.07, "the new price")
        assert not poller.error
    finally:
        poller.close()


def test_check_launches_nothing_and_names_what_is_missing(bare_aws, tmp_path, monkeypatch):
    pool = pool_of(bare_aws)
    assert probe_pool(pool, tmp_path) == (
        True,
        "may launch; 3 offers, the cheapest c5.large spot in eu-west-1a, at $0.030 an hour",
    )
    assert bare_aws.alive() == []
    bare_aws.refuse = lambda asked: asked["Action"] == "RunInstances" and "UnauthorizedOperation"
    assert "IAM policy" in probe_pool(pool, tmp_path)[1]
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "no AWS credentials" in probe_pool(pool, tmp_path)[1]


def test_check_knows_that_the_default_image_has_no_gpu_driver(bare_aws, tmp_path):
    bare_aws.on_demand["g4dn.xlarge"] = 0.6
    keys = {"types": ["c5.large", "g4dn.xlarge"], "image": AMAZON_LINUX}
    works, said = probe_pool(pool_of(bare_aws, **keys), tmp_path)
    assert (works, "no driver for the GPUs of g4dn.xlarge" in said) == (False, True)
    assert probe_pool(pool_of(bare_aws, **keys, setup="install-driver"), tmp_path)[0]


def test_new_keys_are_used_once_the_old_ones_are_refused(bare_aws, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file := tmp_path / "credentials"))
    ec2, place = Ec2(), AccountRegion(REGION, endpoint_url=bare_aws.url)
    file.write_text("[default]\naws_access_key_id = old\naws_secret_access_key = secret\n")
    ec2.listing(place)
    file.write_text(file.read_text().replace("old", "new"))
    bare_aws.refuse = lambda asked: bare_aws.keys[-1] == "old" and "AuthFailure"
    with pytest.raises(Ec2Error, match="AuthFailure"):
        ec2.listing(place)
    assert (ec2.listing(place), bare_aws.keys) == ([], ["old", "old", "new"])


def test_a_subnet_of_ones_own_gives_an_address_and_either_form_of_template_is_served(bare_aws, tmp_path):
    bare_aws.templates = {"interface": ["NetworkInterface"], "groups": ["SecurityGroupId"]}
    subnet = bare_aws.ec2.describe_subnets()["Subnets"][0]["SubnetId"]
    group = bare_aws.ec2.describe_security_groups()["SecurityGroups"][0]["GroupId"]
    ec2, subnets, groups = Ec2("this-site"), {"eu-west-1a": subnet}, {REGION: group}
    offer = offers_of(pool_of(bare_aws, subnets=subnets), tmp_path)[0]

    def accepted(**keys):
        pool = pool_of(bare_aws, security_groups=groups, private_address=False, **keys)
        with pytest.raises(Ec2Error, match="DryRunOperation"):
            ec2.launch(Instance.of(pool, "cloud1", "token", offer, "ann", 0.0), pool, "", dry_run=True)
        return bare_aws.requests[-1]

    assert accepted(subnets=subnets)["NetworkInterface.1.AssociatePublicIpAddress"] == "true"
    assert accepted(subnets=subnets, launch_template="groups")["SubnetId"] == subnet
    assert accepted(launch_template="interface")["NetworkInterface.1.SecurityGroupId.1"] == group


def test_a_gang_is_one_launch_and_needs_a_security_group_that_lets_its_members_in(bare_aws, tmp_path):
    aws, ec2 = bare_aws, Ec2("this-site")
    group = aws.ec2.create_security_group(GroupName="pool", Description="pool")["GroupId"]
    from_host = {"IpProtocol": "tcp", "FromPort": 2222, "ToPort": 2222, "IpRanges": [{"CidrIp": "192.0.2.0/24"}]}
    aws.ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[from_host])
    pool = pool_of(aws, security_groups={REGION: group})
    instance = Instance.of(pool, "cloud1", "token", offers_of(pool, tmp_path)[0], "ann", 0.0)
    instance.launch = Launch("token", ("cloud1", "cloud2", "cloud4"), "eu-west-1b")
    with pytest.raises(Ec2Error, match=f"--source-group {group}"):
        ec2.launch(instance, pool, "")
    works, said = probe_pool(pool, tmp_path)
    assert (works, "does not let its instances reach each other" in said, aws.alive()) == (True, True, [])

    aws.refuse = lambda asked: asked["Action"] == "DescribeSecurityGroups" and "UnauthorizedOperation"
    ids = ec2.launch(instance, pool, "")
    aws.refuse = lambda asked: None
    from_itself = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group}]}
    aws.ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[from_itself])
    assert ec2.launch(instance, pool, "") == ids == {row.token: row.id for row in ec2.listing(instance.place)}
    assert list(ids) == ["token", "token-1", "token-2"]
    assert {row.zone for row in ec2.listing(instance.place)} == {"eu-west-1b"}
    assert (aws.asked("RunInstances")[-1]["MinCount"], aws.asked("RunInstances")[-1]["MaxCount"]) == ("3", "3")


def test_advise_asks_for_live_prices(bare_aws, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", bare_aws.url)
    done = wattherd("cloud", "advise", "--region", REGION, "--type", "c5.large,c6g.large", "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert [(one["type"], one["usd_per_hour"]) for one in json.loads(done.stdout)["choices"]] == [
        ("c5.large", 0.03),
        ("c6g.large", 0.08),
        ("c5.large", 0.1),
    ]
