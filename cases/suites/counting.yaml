# A dropped or doubled token shows as a skipped, repeated or fused number.
- id: up
  prompt: "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,"
- id: past-one-hundred
  prompt: "88 89 90 91 92 93 94 95"
- id: down
  prompt: "Countdown: 40, 39, 38, 37, 36, 35,"
- id: by-fives
  prompt: "5, 10, 15, 20, 25, 30, 35,"
- id: words
  prompt: "fifteen, sixteen, seventeen, eighteen, nineteen, twenty, twenty-one, twenty-two,"
- id: times-table
  prompt: "7 x 1 = 7\n7 x 2 = 14\n7 x 3 = 21\n7 x 4 ="
- id: asked
  messages:
    - {role: user, content: "Count from 1 to 40, separated by commas."}
