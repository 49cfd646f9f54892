"""Bytes become the right text, even where a short header holds all the letters."""

import pytest

from wattherd.common.text import decode

HEADERS = [
    ("cp1252", "Zeit;Zählerstand [kWh]"),
    ("cp1252", "Lastgang für Halle 3\nDatum;Bezug"),
    ("cp1252", "Zeit;Preis €"),
    ("cp1252", "Date;Unité"),
    ("cp1252", "Fecha;Energía (kWh);Método de obtención;Año"),
    ("cp1252", "MålepunktsID;Fra_dato;Mængde;Måleenhed"),
    ("cp1252", "Alkuaika;Määrä;Yksikkötyyppi"),
    ("cp1252", "Data;Quantità;Unità"),
    ("cp1252", "Data;Injeção"),
    ("cp1251", "Период;Потребление, Вт"),
    ("cp932", "年月日,時刻,使用電力量(kWh)"),
    ("gb2312", "时间,有功功率(kW),无功功率(kvar)"),
]


@pytest.mark.parametrize("rows", [2, 30, 600])
@pytest.mark.parametrize(("code_page", "header"), HEADERS)
def test_the_text_and_its_encoding_are_found(code_page, header, rows):
    text = header + "\n" + "".join(f"01.03.2024 {n % 24:02}:00;{n * 7919 % 3011},5\n" for n in range(rows))
    for encoding in (code_page, "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        assert decode(text.encode(encoding)) == (text, encoding)


@pytest.mark.parametrize("text", ["", "é", "ab", ";;;;;;é;;;;\n", "# coding: latin-1\né\n", "°C;m²;µ\n"])
def test_a_very_short_text_in_utf_8_is_not_taken_for_another(text):
    assert decode(text.encode()) == (text, "utf-8")


def test_bytes_that_are_no_text_give_none():
    assert decode(bytes(range(256)) * 9) is None
