# Kept out of all tuning of the oracle. The first eight are the short workload.
- id: invoice
  prompt: "Item: bolts, 40 at $0.15\nItem: nuts, 40 at $0.05\nItem: washers, 80 at $0.02\nItem:"
- id: weekdays
  stream: true
  prompt: "On Monday the baker made rye bread. On Tuesday the baker made oat bread. On Wednesday"
- id: sql
  prompt: "SELECT name FROM pilots WHERE hours > 900;\nSELECT name FROM pilots WHERE base = 'Cork';\nSELECT"
- id: letter
  messages:
    - role: user
      content: Write a short note to a landlord about a dripping tap.
- id: russian
  stream: true
  prompt: "Утром идёт дождь. Днём идёт снег. Вечером идёт"
- id: class
  prompt: "class Stack:\n    def __init__(self):\n        self.items = []\n\n    def push(self, item):\n"
- id: tides
  prompt: "Tides rise twice a day because the Moon pulls on the ocean. The Moon also"
- id: squares
  prompt: "3 squared is 9. 4 squared is 16. 5 squared is 25. 6"
- id: recipe
  messages:
    - role: user
      content: Give the steps for boiling an egg.
- id: dialogue
  prompt: "Clerk: Which platform do you need?\nTraveller: The platform for the airport.\nClerk:"
- id: html
  prompt: "<ul>\n  <li><a href=\"/maps\">Maps</a></li>\n  <li><a href=\"/fares\">Fares</a></li>\n"
- id: glacier
  prompt: "A glacier forms where more snow falls than melts. Over the years the snow"
- id: summary
  stream: true
  messages:
    - role: user
      content: "Shorten this: The council met on Friday, and the council agreed to repair the old stone bridge before winter."
- id: ini
  prompt: "[server.north]\nport = 7001\nworkers = 4\n\n[server.south]\nport = 7002\n"
- id: french
  prompt: "Le matin, elle ouvre la fenêtre. Le soir, elle ferme la fenêtre. La nuit,"
- id: riddle
  messages:
    - role: user
      content: A shelf has 12 books and 5 are taken away. How many are left, and why?
- id: log
  prompt: "09:00:01 INFO pump started\n09:00:06 INFO valve opened\n09:00:11 WARN pressure low\n09:00:16"
- id: verse
  prompt: "The wind is in the barley,\nThe wind is in the corn,\nThe wind is"
- id: shell
  prompt: "for file in *.png; do\n  convert \"$file\" \"${file%.png}.jpg\"\ndone\nfor file in"
- id: bees
  messages:
    - role: user
      content: How do bees tell each other where flowers are?
- id: table
  prompt: "| Metal | Symbol |\n|---|---|\n| Iron | Fe |\n| Copper | Cu |\n|"
- id: korean
  stream: true
  prompt: "아침에 물을 마신다. 점심에 차를 마신다. 저녁에"
- id: review
  prompt: "I bought this kettle last spring, and I have to say that"
- id: rust
  prompt: "fn width(r: &Rect) -> u32 {\n    r.right - r.left\n}\n\nfn height("
- id: rewrite
  messages:
    - role: user
      content: 'Put this in the past tense: "She walks to the pier and she counts the gulls."'
- id: rules
  prompt: "Rule 7. No member shall moor a boat at the steps.\nRule 8. No member shall"
- id: history
  prompt: "The printing press spread through Europe within fifty years, and"
- id: opposites
  prompt: "hot -> cold\ntall -> short\nearly -> late\nheavy ->"
- id: advice
  stream: true
  messages:
    - role: user
      content: List three things to pack for a long walk in the rain.
- id: latex
  prompt: "\\begin{align}\na_1 &= b_1 + c_1 \\\\\na_2 &= b_2 + c_2 \\\\\n"
- id: forecast
  prompt: "North coast: rain, 9 degrees, wind west. South coast: sun, 14 degrees, wind east. East coast:"
- id: define
  messages:
    - role: user
      content: What is the difference between a harbour and a port?
