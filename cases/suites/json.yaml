# Keys repeat and values do not, and one lost token breaks the syntax.
- id: lines
  prompt: "{\"id\": 1, \"ok\": true}\n{\"id\": 2, \"ok\": false}\n{\"id\": 3,"
- id: indented
  prompt: "[\n  {\n    \"fruit\": \"apple\",\n    \"colour\": \"red\"\n  },\n  {\n    \"fruit\":"
- id: nested
  prompt: '{"server": {"host": "alpha", "ports": [80, 443]}, "backup": {"host":'
- id: tool-call
  prompt: "Weather in Rome?\n{\"name\": \"get_weather\", \"arguments\": {\"city\": \"Rome\"}}\nWeather in Cairo?\n"
- id: from-table
  messages:
    - {role: user, content: "Convert to JSON:\nitem,count\nnails,40\nscrews,25\nhinges,6"}
