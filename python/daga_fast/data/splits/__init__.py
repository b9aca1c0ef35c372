"""Which events are held out, and what must be hidden with them."""
