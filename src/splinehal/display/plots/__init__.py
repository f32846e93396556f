"""The `Chart` class, drawing primitives, and the charts that several model families use."""
