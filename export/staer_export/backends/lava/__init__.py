"""Intel's Loihi, through Lava's own processes (`lava`) or lava-dl's file format (`netx`)."""
