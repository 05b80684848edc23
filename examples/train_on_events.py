"""Learn recordings task by task: python train_on_events.py RUN [DATA]

DATA is a folder of recordings, laid out as train/<class>/<file>. Without it, they are simulated.
"""

import sys

import staer_neuro as staer

run, data = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "simulated-digits"
metrics = staer.train(data, run, width=8, steps=2, epochs=4, deploy="integer")

scores = metrics["runtimes"]["integer"]["class_il"]
print(f"Accuracy {scores['faa']:.1f}%, forgetting {scores['forgetting']:.1f} points")
print(f"The report is {run}/report.html")
