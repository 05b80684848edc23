"""SynSense's Speck: its cores simulated with steps and without, and Sinabs to hold them to."""
