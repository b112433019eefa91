# Open prompts, so that many tokens are a real choice, with phrases that recur, so that n-gram drafts are made.
# Each has a seed of its own, since the check counts one sample of a seed. A top_k comes with a top_p: without
# one, vLLM 0.32 on a CPU dies at a step that has no drafts.
- id: warm
  prompt: "The cat sat on the mat. The dog sat on the rug. The cat sat on the"
  temperature: 1.0
  seed: 1
- id: cool
  prompt: "I like apples. I like pears. You like plums. I like"
  temperature: 0.6
  seed: 2
- id: top-p
  prompt: "The old man went to the market. The old woman went to the river. The old"
  temperature: 0.8
  top_p: 0.9
  seed: 3
- id: top-k
  prompt: "red, blue, green, red, green, blue, blue, red, green, red,"
  temperature: 1.3
  top_k: 8
  top_p: 0.98
  seed: 4
- id: chat
  messages:
    - role: user
      content: Write a long story about a fox and a crow. Name the fox and the crow in every sentence.
  temperature: 0.7
  top_k: 20
  top_p: 0.95
  seed: 5
