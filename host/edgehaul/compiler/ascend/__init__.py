"""Building an Ascend `.om`: our own passes, and then Huawei's atc."""
