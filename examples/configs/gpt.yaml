# A small GPT on Python's language reference. For your own text: task.text=my_novel.txt
task:
  name: LanguageModelling
output: output/gpt
steps: 800
batch_size: 24
compile: true
optimizer:
  lr: 4e-3
  options: {betas: [0.9, 0.99]}
schedule: {warmup_steps: 50}
checkpoints: {period: 200}
evaluation: {period: 200}
