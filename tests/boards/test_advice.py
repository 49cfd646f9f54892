from wattherd.check.advice import site_warnings
from wattherd.site import parse_site


def warnings_of(nodes, addresses):
    meter = '[[meters]]\nname = "m{0}"\nmeasures = "office"\ndriver = "modbus"\nmodel = "sdm630"\nboard = "b"\n'
    meters = "".join(f'{meter.format(n)}address = "192.0.2.{n + 1}"\n' for n in range(addresses))
    names = f'"pc[1-{nodes}]"'
    rest = f'[[nodes]]\nname = {names}\nidle_watts = 1\nfull_watts = 2\n[[boards]]\nname = "b"\nnodes = {names}\n'
    return [warning for warning in site_warnings(parse_site(meters + rest)) if "Pico" in warning]


def test_check_warns_of_more_than_a_pico_can_serve():
    assert warnings_of(32, 5) == []
    nodes, connections = warnings_of(33, 6)
    assert "33 nodes" in nodes
    assert "6 Modbus TCP addresses" in connections
