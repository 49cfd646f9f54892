"""The Usage page, which states who used what by month."""

import flask

from wattherd.errors import UserError
from wattherd.jobs import usage_table
from wattherd.web.api import usage as api_usage
from wattherd.web.api.routing import validate
from wattherd.web.auth.access import requires_role

blueprint = flask.Blueprint("usage", __name__)
GROUPINGS = {
    "user,account,month": "User, account and month",
    "user,month": "User and month",
    "account,month": "Account and month",
    "user,account": "User and account",
    "user": "User",
    "account": "Account",
    "month": "Month",
}
MAX_ROWS = 1000


@blueprint.get("/usage")
@requires_role("viewer")
def page() -> str:
    given = {key: flask.request.args.get(key, "").strip() for key in api_usage.UsageQuery.model_fields}
    fields, form_error = {key: value for key, value in given.items() if value}, ""
    try:
        statement = api_usage.usage(validate(api_usage.UsageQuery, fields))
    except UserError as error:
        fields, form_error = {}, str(error)
        statement = api_usage.usage(api_usage.UsageQuery())
    return flask.render_template(
        "usage.html",
        statement=statement,
        rows=[row._asdict() for row in statement.rows[:MAX_ROWS]],
        table=usage_table,
        fields=fields,
        groupings=GROUPINGS,
        form_error=form_error,
    )
