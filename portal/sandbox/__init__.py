"""A local stand-in for the HorusBI platform. It shares no code with the portal's client."""
