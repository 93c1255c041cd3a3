"""What the search may choose about a PINN."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Activation = Literal["tanh", "sin"]
LossForm = Literal["log", "huber", "squared"]


class Architecture(BaseModel):
    """The limits keep a damaged file in the cache from filling the memory."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    depth: int = Field(ge=1, le=3)
    """Hidden layers."""
    width: int = Field(ge=4, le=48)
    activation: Activation
    loss: LossForm = "log"
    """How a measurement's cost grows, once it is further off than noise explains."""
    physics_weight: float = Field(default=1.0, ge=0.1, le=10.0)
    """Of the equations against the data, on top of the weights that adapt."""
    edge_weight: float = Field(default=1.0, ge=0.1, le=10.0)
    """Of boundary conditions and the seams between windows, against the equations."""
