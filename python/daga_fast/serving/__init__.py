"""From requests in the user's own ids to ranked items."""
