# Fine-tunes a pretrained GPT-2 on Python's language reference. For your own text: task.text=my_novel.txt
task:
  name: LanguageModelling
  pretrained: distilbert/distilgpt2
  context: 64
output: output/gpt2
steps: 100
batch_size: 4
optimizer: {lr: 1e-4}
schedule: {warmup_steps: 5}
evaluation: {period: 50}
