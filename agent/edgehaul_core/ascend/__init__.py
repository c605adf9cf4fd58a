"""What both sides know of Huawei's CANN: where it is, its compiler `atc`, and how an `.om` names its tensors."""
