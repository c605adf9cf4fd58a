"""What the host and the agent both know of Rockchip's chips, runtime and toolkit."""
