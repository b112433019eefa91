# Turn markers in the prompt get drafted, and short answers put the EOS inside a draft.
- id: short-answer
  messages:
    - {role: user, content: "What is the capital of France?"}
- id: system
  messages:
    - {role: system, content: "You answer in one short sentence."}
    - {role: user, content: "What does a compass do?"}
- id: same-answer-again
  messages:
    - {role: user, content: "What is two plus two?"}
    - {role: assistant, content: "Two plus two is four."}
    - {role: user, content: "Say that again, please."}
- id: follow-up
  messages:
    - {role: user, content: "Name a planet with rings."}
    - {role: assistant, content: "Saturn is a planet with rings."}
    - {role: user, content: "Name a planet without rings."}
- id: rewrite
  messages:
    - {role: user, content: "Make this polite: Send me the report by Friday, and don't forget the figures."}
- id: open-ended
  messages:
    - {role: user, content: "Explain how bread rises."}
