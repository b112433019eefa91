# Characters that span several tokens, numerals of other scripts, and a script to switch away from.
- id: chinese-list
  prompt: "一、早上起床\n二、刷牙洗脸\n三、吃早饭\n四、"
- id: japanese
  prompt: "月曜日は晴れです。火曜日は雨です。水曜日は"
- id: korean
  prompt: "첫째 날에는 바다에 갔습니다. 둘째 날에는 산에 갔습니다. 셋째 날에는"
- id: russian
  prompt: "Зимой в лесу тихо. Весной в лесу поют птицы. Летом в лесу"
- id: arabic-numerals
  prompt: "١. تفاح\n٢. برتقال\n٣. عنب\n٤."
- id: devanagari-numerals
  prompt: "१, २, ३, ४, ५, ६,"
- id: greek
  prompt: "Η θάλασσα είναι μπλε. Το δάσος είναι πράσινο. Ο ήλιος είναι"
- id: emoji
  prompt: "🍎 apple, 🍌 banana, 🍇 grapes. Again: 🍎 apple,"
