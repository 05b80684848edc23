"""Export a run's checkpoint, and prove it on Lava: python export_checkpoint.py RUN BUNDLE DATA"""

import sys

import staer_neuro as staer

run, out, data = sys.argv[1:]
bundle = staer.export(run, out, to="onnx,nir,lava,netx")
print("Files:", ", ".join(bundle.manifest.files))
print("Cores on Loihi 2:", staer.fit(bundle, "loihi2").cores)

result = staer.verify(bundle, data, "lava", samples=2)
print("Spikes that differ on Lava:", result.spike_mismatches)
sys.exit(0 if result.passed else 1)
