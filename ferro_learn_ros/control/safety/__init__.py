"""The brake, the safety filters and the geofence. Nothing here is learned."""
