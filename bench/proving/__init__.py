"""The proving ground: robots and logs that the product was not built around."""
