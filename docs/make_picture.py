"""Draws the README's picture. Usage: python docs/make_picture.py"""

from pathlib import Path

import numpy as np

import jaxmbd as mb

run = mb.simulate(mb.mechanisms.slider_crank(), np.linspace(0, 0.2, 4001))
figure = mb.draw(run, time=0.115, signals=["motor.torque"])
figure.set_size_inches(8, 4.9)
figure.savefig(Path(__file__).with_name("slider_crank.png"), dpi=110, bbox_inches="tight")
