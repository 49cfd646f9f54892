"""A BMC's Redfish service, for the web server of `conftest.serving`.

The replies have what DMTF's schemas require. It is as awkward as real ones: it sends no challenge with a 401, refuses a
reset that changes nothing, and has a chassis inside another.
"""

import base64
import json

V1 = "/redfish/v1"
SYSTEM, RESET = f"{V1}/Systems/1", f"{V1}/Systems/1/Actions/ComputerSystem.Reset"
USER, PASSWORD = "reader", "pass word"


def link(path):
    return {"@odata.id": f"{V1}/{path}"}


def resource(path, kind, **properties):
    name = kind.partition(".")[0]
    return {**link(path), "@odata.type": f"#{kind}.{name}", "Id": path.rpartition("/")[2], "Name": name, **properties}


def collection(path, kind, *members):
    listed = {"Members": [link(f"{path}/{member}") for member in members], "Members@odata.count": len(members)}
    return {**link(path), "@odata.type": f"#{kind}Collection.{kind}Collection", "Name": path, **listed}


class FakeBmc:
    def __init__(self, server, on_reset=lambda kind: None):
        self.server, self.resets, self._on_reset = server, [], on_reset
        allowed = ["On", "ForceOff", "GracefulShutdown", "ForceRestart"]
        reset = {"#ComputerSystem.Reset": {"target": RESET, "ResetType@Redfish.AllowableValues": allowed}}
        control = {**link("Chassis/1/Power#/PowerControl/0"), "MemberId": "0", "PowerConsumedWatts": 344}
        replies = [
            collection("Systems", "ComputerSystem", "1"),
            resource("Systems/1", "ComputerSystem.v1_27_0", PowerState="Off", Actions=reset),
            collection("Chassis", "Chassis", "GPU", "Backplane", "1"),
            resource("Chassis/1", "Chassis.v1_28_0", ChassisType="RackMount", Power=link("Chassis/1/Power")),
            resource("Chassis/1/Power", "Power.v1_7_3", PowerControl=[control]),
            resource("Chassis/Backplane", "Chassis.v1_28_0", ChassisType="Enclosure"),
            resource(
                "Chassis/GPU",
                "Chassis.v1_28_0",
                ChassisType="Card",
                EnvironmentMetrics=link("Chassis/GPU/EnvironmentMetrics"),
                Links={"ContainedBy": link("Chassis/1")},
            ),
            resource("Chassis/GPU/EnvironmentMetrics", "EnvironmentMetrics.v1_5_0", PowerWatts={"Reading": 71.5}),
        ]
        self.replies = {reply["@odata.id"]: reply for reply in replies}
        links = {"Systems": link("Systems"), "Chassis": link("Chassis"), "Links": {"Sessions": link("Sessions")}}
        self.root = resource("", "ServiceRoot.v1_20_0", RedfishVersion="1.20.0", **links) | {"Id": "RootService"}
        server.routes |= {f"{V1}/": self.root} | dict.fromkeys([*self.replies, RESET], self._answer)

    @property
    def system(self):
        return self.replies[SYSTEM]

    def _answer(self, request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        if request.headers["Authorization"] != "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode():
            return request.answer(401)
        if request.path != RESET:
            return self.replies[request.path]
        if (request.command, request.headers["Content-Type"]) != ("POST", "application/json"):
            return request.answer(415)
        kind, is_on = json.loads(body)["ResetType"], self.system["PowerState"] == "On"
        if kind not in self.system["Actions"]["#ComputerSystem.Reset"]["ResetType@Redfish.AllowableValues"]:
            return request.answer(400)
        if kind != "PushPowerButton" and kind.endswith("On") == is_on:
            return request.answer(409)
        self.resets.append(kind)
        self.system["PowerState"] = "Off" if is_on else "On"
        self._on_reset(kind)
        return request.answer(204)
