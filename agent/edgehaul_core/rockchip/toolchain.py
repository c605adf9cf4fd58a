"""The name and the environment variables of the toolchain that holds Rockchip's toolkit."""

TOOLCHAIN = "rknn"
VARIABLES = {"TQDM_DISABLE": "1", "OMP_WAIT_POLICY": "PASSIVE", "PYTHONWARNINGS": "ignore"}
