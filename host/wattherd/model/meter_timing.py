"""What was found of a meter's timing, in the words that `check`, `status` and the page all use."""

from wattherd.common.formatting import duration, power
from wattherd.control.messages import MeterFinding, MeterTiming


def describe_finding(finding: MeterFinding) -> str:
    """Return such words as "a new value every 60 s, 20 s late (learnt); this costs the nodes about 120 W"."""
    timing = finding.timing
    if finding.source == "assumed":
        # The refresh is measured even so.
        guess = describe_timing(timing._replace(refresh_seconds=0.0))
        unknown = "its delay is not known" + (f" (assumed: {guess})" if guess else "")
        parts = [describe_timing(MeterTiming(refresh_seconds=timing.refresh_seconds)), unknown]
    else:
        source = "learnt" if finding.source == "learnt" else "stated in the site file"
        parts = [f"{describe_timing(timing) or 'prompt'} ({source})"]
    if finding.reserve_watts >= 0.5:
        parts.append(f"this costs the nodes about {power(float(f'{finding.reserve_watts:.2g}'))}")
    if finding.has_counter:
        parts.append("windows are booked from its energy counter")
    return "; ".join(filter(None, parts))


def describe_timing(timing: MeterTiming) -> str:
    """Return such words as "a new value every 60 s, 20 s late", or none for a prompt meter."""
    phrases = (
        (timing.refresh_seconds, "a new value every {}"),
        (timing.delay_seconds, "{} late"),
        (timing.average_seconds, "averaged over {}"),
    )
    return ", ".join(text.format(_rounded(seconds)) for seconds, text in phrases if seconds)


def _rounded(seconds: float) -> str:
    return duration(round(seconds) if seconds >= 10 else seconds)
