"""The record of the page's routes, which the OpenAPI description leaves out, found by asking as each role."""

from tests.released.schemas import route_name

ROUTES = {
    "GET": """/ /limits /limits/preview/{} /report /report.html /report/exports /report/exports/{} /history /history/log
        /jobs /jobs/{} /jobs/{}/log.txt /devices /account /overrides /sign-in /sign-in/{} /welcome/{}""",
    "POST": """/limits /limits/preview/{} /limits/undo/{} /report/exports /jobs /jobs/{}/cancel /devices/test-alert
        /account/password /account/tokens /account/tokens/{}/revoke /users /users/{}/reset /users/{}/role
        /users/{}/remove /overrides /overrides/{}/end /sign-in /welcome/{} /report/sweep /sign-out""",
}
UNKNOWN_ID = 999


def describe_pages(lab, tokens):
    """`tokens` has one for each role, the least first."""
    record = {}
    for method, routes in ROUTES.items():
        for route in routes.split():
            path = route.format(UNKNOWN_ID)
            if method in lab.request("OPTIONS", path).headers.get("Allow", ""):
                record[route_name(method, route)] = {"role": {_least_role(lab, method, path, tokens)}}
    return record


def _least_role(lab, method, path, tokens):
    if not lab.request(method, path, token="").headers.get("Location", "").startswith("/sign-in"):
        return "anyone"
    statuses = {role: lab.request(method, path, token=token).status for role, token in tokens.items()}
    # An empty form may get 403 too, as a wrong password does, and then a manager gets the same.
    return next(role for role, status in statuses.items() if status != 403 or statuses["manager"] == 403)
