"""Learns the melodies of 31 MIDI files with three stacked LSTMs, and composes one of its own.

It is written as for Keras 2. Programs of this kind use --units 512 --window 100 on a GPU.
"""

import argparse
from pathlib import Path

import mido
import numpy as np
from debian_data import midi_files

import recurd as keras
from recurd.callbacks import ModelCheckpoint
from recurd.layers import Activation, CuDNNLSTM, Dense, Dropout
from recurd.models import Sequential, load_model
from recurd.utils import to_categorical

DRUMS = 9  # The channel that General MIDI keeps for them.
PITCHES = 128

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=6)
parser.add_argument("--units", type=int, default=128)
parser.add_argument("--window", type=int, default=24)
parser.add_argument("--out", type=Path, default=Path("build/music"), metavar="DIRECTORY")
arguments = parser.parse_args()
units, window = arguments.units, arguments.window
arguments.out.mkdir(parents=True, exist_ok=True)
keras.utils.set_random_seed(0)


def melody(path: Path) -> list[int]:
    """The highest of the notes that begin at each moment."""
    highest: dict[int, int] = {}
    for track in mido.MidiFile(path).tracks:
        tick = 0
        for message in track:
            tick += message.time
            if message.type == "note_on" and message.velocity and message.channel != DRUMS:
                highest[tick] = max(message.note, highest.get(tick, 0))
    return [highest[tick] for tick in sorted(highest)]


# Each row is a window of notes and the one that follows. The end of every piece is held out.
pieces = [np.lib.stride_tricks.sliding_window_view(melody(p), window + 1) for p in midi_files()]
train = np.concatenate([rows[: len(rows) * 9 // 10] for rows in pieces])
test = np.concatenate([rows[len(rows) * 9 // 10 :] for rows in pieces])
mean, deviation = train.mean(), train.std()
x, x_test = ((rows[:, :-1, np.newaxis] - mean) / deviation for rows in (train, test))
y, y_test = (to_categorical(rows[:, -1], PITCHES) for rows in (train, test))

model = Sequential()
model.add(CuDNNLSTM(units, input_shape=(window, 1), return_sequences=True))
model.add(Dropout(0.3))
model.add(CuDNNLSTM(units, return_sequences=True))
model.add(Dropout(0.3))
model.add(CuDNNLSTM(units))
model.add(Dense(256))
model.add(Dropout(0.3))
model.add(Dense(PITCHES))
model.add(Activation("softmax"))
model.compile(loss="categorical_crossentropy", optimizer=keras.optimizers.RMSprop(lr=0.003))
checkpoint = ModelCheckpoint(arguments.out / "best.keras", monitor="loss", save_best_only=True)
model.fit(x, y, epochs=arguments.epochs, batch_size=64, callbacks=[checkpoint])

frequencies = (y.sum(axis=0) + 1) / (len(y) + PITCHES)
print(f"Held-out bits a note: {model.evaluate(x_test, y_test, verbose=0) / np.log(2):.2f}")
print(f"Naive bits a note:    {-np.log2(frequencies[test[:, -1]]).mean():.2f} (by frequency)")

composer = load_model(arguments.out / "best.keras")
notes, track = list(test[0, :-1]), mido.MidiTrack()
for _ in range(200):
    recent = (np.reshape(notes[-window:], (1, window, 1)) - mean) / deviation
    chances = composer.predict(recent, verbose=0)[0]
    notes.append(np.random.choice(PITCHES, p=chances / chances.sum()))
    track.append(mido.Message("note_on", note=notes[-1]))
    track.append(mido.Message("note_off", note=notes[-1], time=240))
mido.MidiFile(tracks=[track]).save(arguments.out / "composed.mid")
print(f"Saved {arguments.out / 'composed.mid'}")
