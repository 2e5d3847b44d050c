"""Settings, composition and the ticker of `moorage serve`."""
