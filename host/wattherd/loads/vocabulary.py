"""What the names of columns mean, in the languages in which meters and utilities write them."""

import functools
import re
import unicodedata
from typing import NamedTuple


class Unit(NamedTuple):
    factor: float
    """The watts or watt-hours in one of this unit."""
    is_energy: bool


UNITS = {"W": Unit(1, False), "kW": Unit(1e3, False), "MW": Unit(1e6, False)}
UNITS |= {"Wh": Unit(1, True), "kWh": Unit(1e3, True), "MWh": Unit(1e6, True)}
_UNIT = re.compile(
    r"(?:(?<![^\W\d_])|(?<=[万千])|(?-i:(?<=[a-z])(?=[A-Z])))(?<!/)(?<!/ )"
    r"(?P<size>k ?|к|m|kilo ?|mega ?)?(?:watts?|w|вт)"
    r"(?P<hours>[ ·*.-]?(?:hours?|stunden?|h|ч|(?<=w)min))?(?P<hourly>/h)?(?:(?![^\W\d_])|(?-i:(?<=h)(?=[A-Z])))",
    re.IGNORECASE,
)
_SCALES = {
    "万k?W": 1e4,
    "千k?W": 1e3,
    r"\b0[.,]1 ?k?W": 0.1,
    r"\b0[.,]01 ?k?W": 0.01,
    r"\bmWh?\b": 1e-3,
    "Wmin": 1 / 60,
}
# An OBIS code, such as 1-0:1.8.2: what is measured, how, and in which tariff.
_OBIS = re.compile(r"(?:\b1-\d{1,2}:)?(?<![\d.])([1-9]\d?)\.([5789]|29)\.(\d)(?![\d.])(?:[*&]\d+)?")
_OBIS_WHAT = {"1": "import", "2": "export", "15": "total", "16": "total"}
_OBIS_WHAT |= {
    f"{20 * n + way}": f"{word} phase {n}" for n in (1, 2, 3) for way, word in ((1, "import"), (2, "export"))
}
_OBIS_WHAT |= {f"{20 * n + 16}": f"phase {n}" for n in (1, 2, 3)}
_OBIS_HOW = {"5": "power", "7": "power", "8": "register", "9": "energy", "29": "energy"}


class Keywords:
    """A test for any of some words in a column's name. In a word, * stands for any letters and _ for a space."""

    def __init__(self, words: str) -> None:
        patterns = (word.replace("_", " ").replace("*", r"\w*") for word in _fold(words).split())
        self.pattern = re.compile(rf"\b(?:{'|'.join(patterns)})\b")

    def __call__(self, name: str) -> bool:
        return bool(self.pattern.search(words_of(name)))


def _fold(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))


def _obis_words(code: re.Match[str]) -> str:
    what = _OBIS_WHAT.get(code[1], "reactive")
    return f" {what} {_OBIS_HOW[code[2]]} {'total' if code[3] == '0' and 'phase' not in what else code[3]} "


@functools.lru_cache(maxsize=4096)
def words_of(name: str) -> str:
    """Return the name as lower-case words and numbers with a space between them, and without its units."""
    name = _OBIS.sub(_obis_words, re.sub(r"^[1-8]\.(?:8|29)(?![\d.])", r"\g<0>.0", name[:300]))
    name = re.sub(r"\b(?:A ?|[PE]|Ea)-(?!\w)|(?<!\w)-[AP]\b|\b[12][.:_]2[.:]\d+[.:]0\b", " export ", name)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _UNIT.sub(" ", name))
    return " ".join(re.findall(r"\d+|[^\W\d_]+", _fold(name)))


def units_in(text: str) -> list[str]:
    found = []
    for match in _UNIT.finditer(text[:2000]):
        size = {"k": "k", "к": "k", "m": "M"}.get((match["size"] or " ")[0].lower(), "")
        size = "" if match[0] in ("mW", "mWh") else size
        found.append(f"{size}W{'h' if match['hours'] and not match['hourly'] else ''}")
    return list(dict.fromkeys(found))


def scale_of(name: str) -> float:
    """Return the factor that converts values to `unit_of(name)`, where the name states such as 0.1 kW, mW or Wmin."""
    return next((scale for pattern, scale in _SCALES.items() if re.search(pattern, name)), 1.0)


def unit_of(name: str) -> str | None:
    return found[-1] if (found := units_in(name)) else None


TIME = Keywords(
    "*time* *date* *datum* day *zeit* *tijd* stamp ts epoch unix* utc start end from hour* he period* interval* slot"
    " *stunde* uur heure* jour giorno data ora fecha hora* dia dato tid* cas czas godzina klo klok* aika last_changed"
    " ajankohta *日* *時* *时* *시간* дата время"
)
START = Keywords("start* from begin* ab von vanaf van debut inizio dalle inicio desde od fra fran alku* *開始*")
END = Keywords("end ends ending until to till bis ende tot eind* fin fine alle hasta fim do til slut* he *終了*")
YEAR, MONTH = Keywords("year jahr jaar annee anno ano"), Keywords("month monat maand mois mese mes")
DAY_OF_MONTH, MINUTE = Keywords("day tag dag jour giorno dia"), Keywords("minute min minuut minuto")
UNIT = Keywords("unit* uom einheit eenheid unite unidad* enhet* *単位*")
SERIES = Keywords("entity* statistic* sensor channel kanal register* obis direction richting phase suffix")
IDENTITY = Keywords(
    "id ids ean* serial* number *nummer* nr no num mpan nmi prm pod cups account* contract* code zip *zahlpunkt*"
    " contador row year month week* hour minute second* duration length status quality flag*"
)
METER = Keywords(
    "meter meters metering mpan* mpr mprn msn nmi prm pdl pod cups ean* serial* esiid *zahler* *zahlpunkt*"
    " *messlokation*"
    " *marktlokation* malo compteur contador contatore malepunkt* matare matpunkt* maler* mittari* kayttopaikka*"
    " licznik* ppe"
    " site building address adress* premise* property"
)
QUALITY = Keywords("status quality qualitat flag* estimated")
NOT_ACTIVE = Keywords(
    "react reactiv* kvarh varh reaktiv* *无功* *無効* *무효* реактив* bierna reattiv* reativ*"
    " *blind* apparent* *schein* aprt gas* erdgas water wasser m_3 therm* ccf gj"
)
OTHER_QUANTITY = Keywords(
    "var varh kvar* kva kvah volt* *spannung* tension factor cos* freq* hz *temp* humid* *price* *preis* *prijs* prix"
    " precio *kost* cout charges amount_due eur usd gbp pence cent cents co_2 carbon emission* percent* ratio soc"
    " induct* indutiv* capacit* rssi"
)
# These mean another quantity only where no unit or word says power.
OTHER_UNLESS_POWER = Keywords("current* courant corrente amp* v va vah q pf")
# As the last words of a name these are its quantity, even below a parent that is called power.
OTHER_AT_END = re.compile(
    r"\b(?:current|courant|corrente|corriente|amps?|amper\w*|i|irms|v|va|pf)(?: (?:l|phase|rms|avg|[abc]|\d+))*$"
)
OWN_USE = Keywords("self selfconsum* eigen* *direktverbrauch* direkt direct directly autoconsum* autoconsom* zelf* own")
EXTREME = Keywords("min max minimum maximum lowest highest forecast* predict* limit peak_demand peak_power")
EXPORT = Keywords(
    "export* exp return* ret inject* injec* feed_in feedin fed *einspeis* *teruglever* invoed* gelvr* immess* vertid*"
    " excedent* reverse* received sold to_grid surplus out oddan* *売電* *上网*"
    " eingespeist to_the_grid into_the_grid ins_netz in_netz naar_het_net vendu* vendut* vendid* verkauf*"
    " sald solgt myynti do_site *卖电* *售电* *역송*"
)
SOLAR = Keywords(
    "solar* pv produc* produz* *produk* generat* generac* *erzeug* opwek* yield* batter* charged discharged *発電*"
    " photovolt* fotovolt* vyrob* *tuotanto *发电* *光伏* *발전*"
)
IMPORT = Keywords(
    "import* imp offtake afname *bezug* purchas* from_grid soutir* prelev* pobor levering delivered *買電* bezogen"
    " drawn bought"
    " from_the_grid vom_netz aus_dem_netz van_het_net uit_het_net du_reseau dalla_rete de_la_red da_rede z_sieci achat*"
    " achete* acquist* comprad* zukauf gekauft inkoop ingekocht kopt kjøpt købt ze_site *购电* *买电* *수전*"
)
# Words for import and export that are plain only when they stand side by side.
PAIRS = [
    (Keywords("*bezug*"), Keywords("*lieferung* *abgabe*")),
    (Keywords("del"), Keywords("rec")),
    (Keywords("ai"), Keywords("ae")),
    (Keywords("ae"), Keywords("as")),
]
MULTIPLIER = Keywords("multipl* *wandlerfaktor* *wandlerkonstante* ct_ratio meter_constant *乗率* *倍率*")
GRID = Keywords("grid mains netz* reseau rete")
POWER = Keywords("power* *leistung* puissance potenza potencia vermogen effekt* moc demand load last* *功率* мощност*")
ENERGY = Keywords(
    "energ* consum* consom* usage use used *verbrauch* verbr* forbru* zuzycie spotreba kulutus volume electric*"
    " elektri* strom* stroom* *電力* *使用量* *电量* *사용량* потреблен*"
)
VALUE = Keywords("value* *wert* valeur valor* waarde state reading* quantity menge mean average avg")
COUNTER = Keywords("counter *stand* cumul* kumul* index register odometer lifetime today meter_reading")
TOTAL = Keywords(
    "total* subtotal* sum *summe summa suma somme gesamt* totaal all sys system yhteensa razem i_alt итого 合計 合计"
)
# These words tell apart the phases or tariffs that add up to one total.
PART = Keywords(
    "phase* fase l a b c r s t tarif* rate ht nt hp hc day night dag nacht low high normal* normaal laag hoog dal piek"
    " peak off offpeak on shoulder mid red yellow blue white y f p pa pb pc"
)


def is_other_quantity(name: str) -> bool:
    """Return whether the name is plainly of something other than active power or energy."""
    if NOT_ACTIVE(name) or OTHER_QUANTITY(name) or re.search(r"[€$£%°]|/ ?[kM]Wh", name):
        return True
    if (last := OTHER_AT_END.search(words_of(name))) and (not unit_of(name) or last[0].startswith("amp")):
        return True
    return OTHER_UNLESS_POWER(name) and not (unit_of(name) or POWER(name))


def is_identifier(name: str) -> bool:
    """Return whether a column of numbers with this name identifies a row or a meter, and measures nothing."""
    return IDENTITY(name) and not names_a_measure(name)


def names_a_measure(name: str) -> bool:
    return bool(unit_of(name)) or any(words(name) for words in (POWER, ENERGY, IMPORT, EXPORT, VALUE))


def names_a_side(name: str) -> bool:
    """Return whether a counter's name says that it was read at the start or the end of its row's interval."""
    return bool(
        re.search(r"\b(?:start|begin|anfang|debut|end|eind|fin\b|open|clos|previous|before|after)", words_of(name))
    )


def is_obis_code(text: str) -> bool:
    return bool(_OBIS.fullmatch(text))


def is_export(name: str) -> bool:
    return EXPORT(name) and not IMPORT(name)


def is_solar(name: str) -> bool:
    return SOLAR(name) and not IMPORT(name)


def stem(name: str) -> str:
    """Return the name without the words that mark it as a phase, a tariff or their total."""
    return " ".join(re.sub(r"\d+", "", TOTAL.pattern.sub("", PART.pattern.sub("", words_of(name)))).split())
