# Whole drafts are accepted, so a dropped, replayed or overrun token stands out.
- id: verbatim
  messages:
    - role: user
      content: 'Copy this exactly: "Before the dam was built, the valley held three villages, a mill and a stone bridge that carts had crossed for four hundred years."'
- id: second-copy
  prompt: "Original: Keep the door shut, wipe your boots, and leave the key under the blue pot.\nCopy: Keep the"
- id: corrected
  prompt: "Draft: The comittee will meet on Thursday to recieve the report and to vote on the budget.\nCorrected: The"
- id: refrain
  prompt: "The tide comes in, the tide goes out,\nand gulls are on the sand.\nThe tide comes in, the tide goes out,\nand boats are"
- id: identifier
  prompt: "The order number is 7f3a-91c2-b04e-55d8. Please confirm. I confirm that the order number is"
- id: extract
  messages:
    - role: user
      content: "The library opens at ten. Members may borrow six books for three weeks. Late books cost ten cents a day.\n\nQuote the sentence about borrowing."
