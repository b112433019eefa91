# One prompt of each kind. Most invite copying, so that n-gram drafts are both accepted and rejected.
- id: counting
  prompt: "Counting up: 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,"
- id: list
  prompt: "How to plant a tree:\n1. Choose a sunny spot.\n2. Dig a wide hole.\n3."
- id: code
  prompt: |-
    def mean(values):
        total = 0
        for value in values:
            total += value
        return total / len(values)

    def mean_of_squares(values):
- id: quotation
  stream: true
  messages:
    - role: user
      content: 'Repeat this sentence exactly: "The night train leaves at nine and reaches the coast before the fishing boats come in."'
- id: json
  prompt: '[{"id": 1, "city": "Oslo", "country": "Norway"}, {"id": 2, "city": "Lima", "country": "Peru"}, {"id": 3,'
- id: chinese
  stream: true
  prompt: "春天来了，花开了。夏天来了，天热了。秋天来了，"
- id: chat
  messages:
    - role: user
      content: Why is the sky blue? Answer in two sentences.
- id: prose
  prompt: "The lighthouse keeper climbed the stairs every evening. The lighthouse was old, and"
