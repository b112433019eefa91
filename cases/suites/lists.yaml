# Markers repeat while their numbers change: a long accepted run, then a rejection, on every line.
- id: numbered
  prompt: "Things to pack:\n1. A tent\n2. A stove\n3. A map\n4."
- id: steps
  prompt: "Step 1: Open the valve.\nStep 2: Check the gauge.\nStep 3: Close the valve.\nStep 4:"
- id: nested
  prompt: "1. Fruit\n   1.1 Apples\n   1.2 Pears\n2. Vegetables\n   2.1 Carrots\n   2.2"
- id: letters
  prompt: "a) red\nb) green\nc) blue\nd)"
- id: roman
  prompt: "Chapter I\nChapter II\nChapter III\nChapter IV\nChapter"
- id: table
  prompt: "| n | square |\n|---|---|\n| 1 | 1 |\n| 2 | 4 |\n| 3 | 9 |\n|"
- id: line-numbers
  prompt: "10: x = 0\n11: x = x + 1\n12: print(x)\n13: x = x + 1\n14:"
- id: asked
  messages:
    - {role: user, content: "Give me a numbered list of ten animals, names only."}
