"""A rack's PDU, or any other device that gives its watts over SNMP. It needs the extra `snmp`."""

import asyncio
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from wattherd.errors import UserError
from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import Converter, number, read_credentials
from wattherd.site import Site, meters

PORT = 161
TIMEOUT_SECONDS = 3.0
DEFAULT_COMMUNITY = "public"
MIN_PASSPHRASE_LENGTH = 8
NOT_MEASURED = -1
# Where PDUs have their whole draw, and the watts in one count. The first that has a value is read.
KNOWN_OIDS = {
    "1.3.6.1.4.1.318.1.1.12.1.16.0": 1,  # APC's rPDUIdentDevicePowerWatts
    "1.3.6.1.4.1.318.1.1.26.4.3.1.5.1": 10,  # APC's rPDU2DeviceStatusPower
}


class SnmpMeter(Converter):
    """Speaks version 3 with SHA and AES if there is a user, and otherwise 2c, with the secret as its community."""

    def __init__(self, spec: meters.Meter, site: Site) -> None:
        super().__init__(spec)
        where = f"{site.path}: meter {spec.name}"
        try:
            from pysnmp.hlapi.v3arch import asyncio as pysnmp
        except ImportError:
            raise UserError(f"{where} needs pysnmp; in wattherd's folder, run: pip install '.[snmp]'") from None
        user, secret, _ = read_credentials(spec, site)
        if user and len(secret or "") < MIN_PASSPHRASE_LENGTH:
            raise UserError(f"{where}: a passphrase of SNMPv3 has {MIN_PASSPHRASE_LENGTH} or more characters; check it")
        key = (secret or DEFAULT_COMMUNITY).encode()
        self._login = (
            pysnmp.UsmUserData(user.encode(), key, key, pysnmp.USM_AUTH_HMAC96_SHA, pysnmp.USM_PRIV_CFB128_AES)
            if user
            else pysnmp.CommunityData("wattherd", key)
        )
        self._pysnmp, self._address = pysnmp, urlsplit(f"udp://{spec.address}")
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._engine: Any = None

    def read(self) -> float:
        oids = self.spec.oid or tuple(KNOWN_OIDS)
        values = dict(zip(oids, self._runner.run(self._get(oids)), strict=False))
        if self.spec.oid:
            return self.to_watts(sum(_watts(oid, values.get(oid)) for oid in oids))
        for oid, factor in KNOWN_OIDS.items():
            if values.get(oid) not in (None, str(NOT_MEASURED)):
                return self.to_watts(factor * _watts(oid, values[oid]))
        raise NoReading(f"{self.spec.address} answers, but is no PDU that is known; set oid from its MIB, and scale")

    def close(self) -> None:
        if self._engine:
            self._engine.close_dispatcher()
            self._engine = None
        self._runner.close()

    async def _get(self, oids: Sequence[str]) -> list[str | None]:
        """Return each value as text, or None where the device has no such object."""
        from pyasn1.type.univ import Null
        from pysnmp.error import PySnmpError

        pysnmp, host = self._pysnmp, str(self._address.hostname)
        self._engine = self._engine or pysnmp.SnmpEngine()
        transport = pysnmp.Udp6TransportTarget if ":" in host else pysnmp.UdpTransportTarget
        asked = [pysnmp.ObjectType(pysnmp.ObjectIdentity(oid)) for oid in oids]
        seconds = (self.spec.timeout_seconds or TIMEOUT_SECONDS) / 2  # a datagram may be lost, so there are two tries
        try:
            target = await transport.create((host, self._address.port or PORT), timeout=seconds, retries=1)
            failure, status, _, answers = await pysnmp.get_cmd(
                self._engine, self._login, target, pysnmp.ContextData(), *asked, lookupMib=False
            )
        except PySnmpError:
            raise NoReading(f"{self.spec.address} cannot be reached; check address") from None
        if failure:
            login = (
                "user and its passphrase" if self.spec.user else "the community that secret_env or secret_file names"
            )
            raise NoReading(
                f"{self.spec.address} gives no value ({failure}); check address, {login}, and that SNMP is on"
            )
        if status:
            raise NoReading(f"{self.spec.address} refuses the request ({status.prettyPrint()}); check oid")
        return [None if isinstance(value, Null) else value.prettyPrint() for _, value in answers]


def _watts(oid: str, text: str | None) -> float:
    if text is None:
        raise NoReading(f"the device has no {oid}; check oid, which must end with its index, such as .0")
    if (value := number(text, oid)) == NOT_MEASURED:
        raise NoReading(f"{oid} is -1, which says that this model does not measure it; check oid")
    return value
