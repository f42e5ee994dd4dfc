"""Due times and penalties. The penalty is nbgrader's own plugin, so that an instructor may name another."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from nbgrader.plugins import LateSubmissionPlugin
from nbgrader.preprocessors import AssignLatePenalties
from traitlets import Float
from traitlets.config import Config

from lablib.errors import BadInput, LabError, require

NO_TIME = "the download gives no time, so nothing was deducted"
IN_TIME = "the LMS calls it late, but it came by the due time, so nothing was deducted"
Penalty = Callable[[str, float, float], float | None]  # of a student, a score and the seconds late


class PerDay(LateSubmissionPlugin):
    """Takes a share of the earned marks for each day, or part of one. Instructors' config files name it."""

    percent = Float(0.0).tag(config=True)

    def late_submission_penalty(self, student_id: str, score: float, total_seconds_late: float) -> float:
        return round(score * self.percent / 100 * math.ceil(total_seconds_late / 86400), 2)


@dataclass(frozen=True)
class Lateness:
    time: datetime | None = None
    penalty: float = 0
    reason: str = ""  # the student reads it too
    review: str = ""


def with_penalty(config: str, percent: float) -> str:
    others = re.sub(r"(?m)^c\.(AssignLatePenalties\.plugin_class|PerDay\.percent) = .*\n?", "", config)
    ours = f'c.AssignLatePenalties.plugin_class = "{__name__}.PerDay"\nc.PerDay.percent = {float(percent)}\n'
    return f"{others.rstrip()}\n{ours}"


def penalty_in(config: str, path: Path) -> Penalty | None:
    """The penalty that this text of `nbgrader_config.py` sets, if it sets one."""
    settings = Config()
    names = {"c": settings, "get_config": lambda: settings, "__file__": str(path)}
    try:
        exec(compile(config, path, "exec"), names)
        step = AssignLatePenalties(config=settings)
        step.init_plugin()
    except Exception as error:  # the file is the instructor's own Python
        raise LabError(f"{path} cannot be used: {error}") from error
    is_unset = type(step.plugin_inst) is LateSubmissionPlugin and step.plugin_inst.penalty_method == "none"
    return None if is_unset else step.plugin_inst.late_submission_penalty


def typed_time(text: str, zone: str) -> datetime:
    require(zone, "State the course's time zone, once, as in --time-zone Europe/London.")
    try:
        require(re.search(r"[T ]\d\d:", text), "")
        local = datetime.fromisoformat(text.strip())
        require(1 < local.year < 9999, "")  # or UTC may have no such moment
    except ValueError:
        raise BadInput(f'{text!r} is not a date with a time. Write it as in "2026-10-02 17:00".') from None
    local = local.replace(tzinfo=local.tzinfo or ZoneInfo(zone))
    require(
        local.utcoffset() == local.replace(fold=1).utcoffset(),
        f"The clocks change at {text}, so it is not one moment. Add its offset from UTC, as in +01:00.",
    )
    return local.astimezone(UTC).replace(tzinfo=None)


def shown(time: datetime, zone: str) -> str:
    local = time.replace(tzinfo=UTC).astimezone(ZoneInfo(zone or "UTC"))
    return f"{local:%Y-%m-%d %H:%M}{f':{local:%S}' if local.second else ''} ({zone or 'UTC'})"


def span(late: timedelta) -> str:
    minutes = math.ceil(late.total_seconds() / 60)
    parts = zip((minutes // 1440, minutes // 60 % 24, minutes % 60), ("d", "h", "min"), strict=True)
    return " ".join(f"{count} {unit}" for count, unit in parts if count)
