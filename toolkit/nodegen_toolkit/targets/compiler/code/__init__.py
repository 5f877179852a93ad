"""Turns schedules into routines, and the routines of a segment into bytes."""
