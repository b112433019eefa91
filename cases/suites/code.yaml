# An edit copies most of its input, which is where prompt lookup and trained drafters run longest.
- id: rename
  messages:
    - role: user
      content: |-
        Rename `xs` to `prices` and show the whole function.

        def total(xs, tax):
            result = 0
            for x in xs:
                result += x * (1 + tax)
            return round(result, 2)
- id: annotate
  prompt: |-
    # Before
    def clamp(value, low, high):
        if value < low:
            return low
        if value > high:
            return high
        return value

    # After, with type hints
    def clamp(value: float,
- id: accessors
  prompt: |-
    class Point {
      getX() { return this.x; }
      setX(x) { this.x = x; }
      getY() {
- id: tests
  prompt: |-
    assert double(1) == 2
    assert double(2) == 4
    assert double(3) ==
- id: sql
  prompt: |-
    INSERT INTO parts (id, name) VALUES (1, 'bolt');
    INSERT INTO parts (id, name) VALUES (2, 'washer');
    INSERT INTO
- id: markup
  prompt: "<ul>\n  <li><a href=\"/home\">Home</a></li>\n  <li><a href=\"/shop\">Shop</a></li>\n  <li>"
