"""The pages. Each calls the API's own functions, so that a rule about who may do what exists once."""

from wattherd.web.pages import devices, history, jobs, limits, now, overrides, people, report, usage

MODULES = (now, limits, overrides, history, report, jobs, usage, devices, people)
