"""Following objects through a video, and counting them at lines and in zones."""

from lowrank_dpm.tracking.tracker import Total, Tracker
