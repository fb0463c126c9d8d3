"""A loop of one's own, six steps long. It goes on from step 3 in accelerator/, and prints losses.

With --make it takes the first three steps and writes that folder.
"""

import json
import sys

import torch
from transformers import AutoModelForCausalLM

from yoke import Accelerator

accelerator = Accelerator(cpu=True)
model = AutoModelForCausalLM.from_pretrained("gpt2")
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)


def step(number):
    ids = torch.arange(40, 64).reshape(2, 12) + number
    loss = model(input_ids=ids, labels=ids).loss
    value = loss.item()
    accelerator.backward(loss)
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad()
    return value


model.train()
if "--make" in sys.argv:
    for number in range(3):
        step(number)
    accelerator.save_state("accelerator")
else:
    accelerator.load_state("accelerator")
print(json.dumps([step(number) for number in range(3, 6)]))
