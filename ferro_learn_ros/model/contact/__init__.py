"""Impacts, friction and limits for any mechanical system, with implicit derivatives."""
