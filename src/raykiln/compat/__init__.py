"""JNeRF's and PlenOctrees' configs and flags, translated into calls of the public verbs."""
