# How each family of models writes reasoning and tool calls. formats.py says what the keys mean.
# A format's first tool parser is served together with each of its reasoning parsers.

# Calls as JSON

hermes: &hermes
  parsers:
    vllm: {tool: [hermes, qwen3_json, granite4], reasoning: [qwen3]}
    sglang: {tool: [qwen, hermes, trinity], reasoning: [qwen3, interns1]}
  markers: [<tool_call>, </tool_call>, <think>, </think>]
  special: [<|im_start|>]
  prompt: "<|im_start|>assistant\n"
  reasoning: "<think>\n$text\n</think>\n\n"
  preamble: "$text\n"
  call: "<tool_call>\n{\"name\": \"$name\", \"arguments\": $json}\n</tool_call>"
  between_calls: "\n"

longcat:
  parsers: {vllm: {tool: [longcat]}}
  markers: [<longcat_tool_call>, </longcat_tool_call>]
  preamble: "$text\n"
  call: "<longcat_tool_call>\n{\"name\": \"$name\", \"arguments\": $json}\n</longcat_tool_call>"
  between_calls: "\n"

ernie45: &ernie45
  <<: *hermes
  parsers: {vllm: {tool: [ernie45], reasoning: [ernie45]}}
  markers: [<tool_call>, </tool_call>, <think>, </think>, <response>, </response>, "\n"]
  thinking_prompt: "assistant\n<think>\n"
  reasoning: "$text\n</think>\n"
  content: "<response>\n$text\n</response>\n"
  preamble: null
  calls: "\n\n$calls\n"
  between_calls: "\n\n"

ernie45_vl:
  <<: *ernie45
  parsers: {vllm: {reasoning: [ernie45]}}
  reasoning: "$text\n</think>\n\n"
  content: $text

deepseek_v3: &deepseek_v3
  parsers:
    vllm: {tool: [deepseek_v3], reasoning: [deepseek_r1]}
    sglang: {tool: [deepseekv3], reasoning: [deepseek-r1]}
  markers: [<｜tool▁calls▁begin｜>, <｜tool▁calls▁end｜>, <｜tool▁call▁begin｜>, <｜tool▁call▁end｜>, <｜tool▁sep｜>,
            <｜Assistant｜>, <think>, </think>]
  stop: <｜end▁of▁sentence｜>
  prompt: <｜Assistant｜>
  thinking_prompt: "<｜Assistant｜><think>\n"
  reasoning: "$text\n</think>\n\n"
  calls: <｜tool▁calls▁begin｜>$calls<｜tool▁calls▁end｜>
  call: "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n$json\n```<｜tool▁call▁end｜>"
  between_calls: "\n"

deepseek_v31:
  <<: *deepseek_v3
  parsers:
    vllm: {tool: [deepseek_v31], reasoning: [deepseek_v3]}
    sglang: {tool: [deepseekv31], reasoning: [deepseek-v3]}
  prompt: <｜Assistant｜></think>
  thinking_prompt: <｜Assistant｜><think>
  thinking: {thinking: true}
  reasoning: $text</think>
  call: <｜tool▁call▁begin｜>$name<｜tool▁sep｜>$json<｜tool▁call▁end｜>
  between_calls: ""

kimi_k2:
  parsers:
    vllm: {tool: [kimi_k2], reasoning: [kimi_k2]}
    sglang: {tool: [kimi_k2], reasoning: [kimi_k2]}
  markers: [<|tool_calls_section_begin|>, <|tool_calls_section_end|>, <|tool_call_begin|>, <|tool_call_end|>,
            <|tool_call_argument_begin|>, <think>, </think>]
  thinking_prompt: assistant<think>
  reasoning: $text</think>
  calls: <|tool_calls_section_begin|>$calls<|tool_calls_section_end|>
  call: <|tool_call_begin|>functions.$name:$index<|tool_call_argument_begin|>$json<|tool_call_end|>

llama3:
  parsers: {vllm: {tool: [llama3_json, llama4_json]}, sglang: {tool: [llama3]}}
  special: [<|python_tag|>]
  stop: <|eom_id|>
  preamble: null
  calls: <|python_tag|>$calls
  call: '{"name": "$name", "parameters": $json}'
  between_calls: "; "

mistral:
  parsers:
    vllm: {tool: [mistral], reasoning: [mistral]}
    sglang: {tool: [mistral], reasoning: [mistral]}
  special: ["[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]", "[/INST]"]
  stop: </s>
  prompt: "[/INST]"
  reasoning: "[THINK]$text[/THINK]"
  call: "[TOOL_CALLS]$name[ARGS]$json"

mistral_v3:
  parsers: {vllm: {tool: [mistral]}, sglang: {tool: [mistral]}}
  special: ["[TOOL_CALLS]", "[/INST]"]
  stop: </s>
  prompt: "[/INST]"
  preamble: null
  calls: "[TOOL_CALLS] [$calls]"
  call: &name_and_arguments '{"name": "$name", "arguments": $json}'
  between_calls: ", "

granite3:
  parsers: {vllm: {tool: [granite], reasoning: [granite]}}
  markers: ["\n"]
  special: [<|tool_call|>]
  stop: <|end_of_text|>
  thinking: {thinking: true}
  reasoning: "Here is my thought process:\n$text\nHere is my response:\n"
  preamble: null
  calls: <|tool_call|>[$calls]
  call: *name_and_arguments
  between_calls: ", "

granite_20b:
  parsers: {vllm: {tool: [granite-20b-fc]}}
  stop: <|endoftext|>
  preamble: null
  call: '<function_call> {"name": "$name", "arguments": $json}'
  between_calls: "\n"

jamba:
  parsers: {vllm: {tool: [jamba]}}
  special: [<tool_calls>, </tool_calls>]
  stop: <|eom|>
  calls: "<tool_calls>[\n    $calls\n]</tool_calls>"
  call: *name_and_arguments
  between_calls: ",\n    "

xlam:
  parsers: {vllm: {tool: [xlam]}}
  preamble: null
  calls: "[$calls]"
  call: *name_and_arguments
  between_calls: ", "

phi4_mini:
  parsers: {vllm: {tool: [phi4_mini_json]}}
  stop: <|end|>
  preamble: null
  calls: functools[$calls]
  call: *name_and_arguments
  between_calls: ", "

hunyuan_a13b:
  parsers: {vllm: {tool: [hunyuan_a13b]}}
  stop: <|eos|>
  calls: <tool_calls>[$calls]</tool_calls>
  call: *name_and_arguments
  between_calls: ", "

hunyuan_a13b_thinking:
  parsers: {vllm: {reasoning: [hunyuan_a13b]}}
  stop: <|eos|>
  ids: {<th: 14023, ink: 771, ">\n": 397, "\n": 198, </: 524, think: 27963, <: 27, answer: 9399, ">": 29}
  splits: {<think: [<th, ink], <answer: [<, answer]}
  reasoning: "<think>\n$text\n</think>\n"
  content: "<answer>\n$text\n</answer>"

internlm: &internlm
  parsers: {vllm: {tool: [internlm]}}
  special: [<|action_start|>, <|action_end|>, <|plugin|>]
  call: "<|action_start|><|plugin|>\n{\"name\": \"$name\", \"parameters\": $json}<|action_end|>"
  between_calls: null

intern_s1:
  <<: *internlm
  parsers: {sglang: {tool: [interns1]}}
  call: "<|action_start|> <|plugin|>\n{\"name\": \"$name\", \"parameters\": $json}<|action_end|>"

gigachat3:
  parsers: {vllm: {tool: [gigachat3]}, sglang: {tool: [gigachat3]}}
  special: [<|function_call|>]
  stop: </s>
  call: '<|function_call|>{"name": "$name", "arguments": $json}'
  between_calls: null

apertus:
  parsers:
    vllm: {tool: [apertus]}
    sglang: {tool: [apertus2509], reasoning: [apertus2509]}
  special: [<|tools_prefix|>, <|tools_suffix|>, <|inner_prefix|>, <|inner_suffix|>]
  stop: <|assistant_end|>
  reasoning: <|inner_prefix|>$text<|inner_suffix|>
  calls: <|tools_prefix|>[$calls]<|tools_suffix|>
  call: '{"$name": $json}'
  between_calls: ", "

cohere_command3: &cohere
  parsers: {vllm: {tool: [cohere_command3], reasoning: [cohere_command3]}}
  markers: [<|START_THINKING|>, <|END_THINKING|>, <|START_ACTION|>, <|END_ACTION|>, <|START_RESPONSE|>,
            <|END_RESPONSE|>, <|START_TEXT|>, <|END_TEXT|>]
  special: [<|CHATBOT_TOKEN|>]
  stop: <|END_OF_TURN_TOKEN|>
  prompt: <|CHATBOT_TOKEN|>
  reasoning: <|START_THINKING|>$text<|END_THINKING|>
  content: <|START_RESPONSE|>$text<|END_RESPONSE|>
  preamble: null
  calls: "<|START_ACTION|>[\n    $calls\n]<|END_ACTION|>"
  call: '{"tool_call_id": "$index", "tool_name": "$name", "parameters": $json}'
  between_calls: ",\n    "

cohere_command4:
  <<: *cohere
  parsers:
    vllm: {tool: [cohere_command4], reasoning: [cohere_command4]}
    sglang: {tool: [cohere_command4], reasoning: [cohere_command4]}
  thinking_prompt: <|CHATBOT_TOKEN|><|START_THINKING|>
  reasoning: $text<|END_THINKING|>
  content: <|START_TEXT|>$text<|END_TEXT|>

plamo3:
  parsers: {vllm: {tool: [plamo3], reasoning: [plamo3]}}
  markers: ["<|plamo:begin_", "<|plamo:end_", ":plamo|>", "<|plamo:constrain|>", "<|plamo:msg|>"]
  stop: <|plamo:tag|>
  thinking_prompt: assistant<|plamo:msg|><|plamo:begin_think:plamo|>
  reasoning: $text<|plamo:end_think:plamo|>
  calls: <|plamo:begin_tool_requests:plamo|>$calls<|plamo:end_tool_requests:plamo|>
  call: "<|plamo:begin_tool_request:plamo|><|plamo:begin_tool_name:plamo|>$name<|plamo:end_tool_name:plamo|>\
    <|plamo:begin_tool_arguments:plamo|><|plamo:constrain|>json<|plamo:msg|>$json\
    <|plamo:end_tool_arguments:plamo|><|plamo:end_tool_request:plamo|>"

inkling:
  parsers:
    vllm: {tool: [inkling], reasoning: [inkling]}
    sglang: {tool: [inkling, inkling2], reasoning: [inkling]}
  special: [<|message_model|>, <|content_text|>, <|content_thinking|>, <|content_invoke_tool_json|>,
            <|end_message|>]
  stop: <|content_model_end_sampling|>
  prompt: <|end_message|><|message_model|>
  reasoning: <|content_thinking|>$text<|end_message|><|message_model|>
  content: <|content_text|>$text<|end_message|>
  preamble: <|content_text|>$text<|end_message|><|message_model|>
  call: '<|content_invoke_tool_json|>{"name":"$name","args":$json}<|end_message|>'
  between_calls: <|message_model|>

# vLLM reads this format from the ids of the real vocabulary, so its parsers are not named here.
harmony:
  parsers: {sglang: {tool: [gpt-oss], reasoning: [gpt-oss]}}
  special: [<|start|>, <|channel|>, <|message|>, <|constrain|>, <|end|>, <|call|>]
  stop: <|return|>
  prompt: <|start|>assistant
  reasoning: <|channel|>analysis<|message|>$text<|end|><|start|>assistant
  content: <|channel|>final<|message|>$text
  preamble: null
  call: <|channel|>commentary to=functions.$name <|constrain|>json<|message|>$json<|call|>
  between_calls: null

# Calls as Python

pythonic: &pythonic
  parsers: {vllm: {tool: [pythonic]}, sglang: {tool: [pythonic]}}
  stop: <|eot_id|>
  preamble: null
  calls: "[$calls]"
  call: $name($arguments)
  between_calls: ", "
  argument: $key=$python
  between_arguments: ", "

llama4_pythonic:
  <<: *pythonic
  parsers: {vllm: {tool: [llama4_pythonic]}}
  markers: [<|python_start|>, <|python_end|>]
  calls: <|python_start|>[$calls]<|python_end|>

lfm2:
  <<: *pythonic
  parsers: {vllm: {tool: [lfm2]}, sglang: {tool: [lfm2]}}
  special: [<|tool_call_start|>, <|tool_call_end|>]
  stop: <|im_end|>
  preamble: $text
  calls: <|tool_call_start|>[$calls]<|tool_call_end|>

olmo3:
  <<: *pythonic
  parsers: {vllm: {tool: [olmo3]}}
  markers: [<function_calls>, </function_calls>]
  calls: <function_calls>$calls</function_calls>
  between_calls: "\n"

olmo3_think:
  parsers: {vllm: {reasoning: [olmo3]}}
  ids: {" </": 694, </: 524, think: 27963, ">": 29}
  thinking_prompt: "assistant\n<think>"
  reasoning: "$text\n</think>\n\n"

# Calls as <function=NAME> and <parameter=KEY>

qwen3_coder: &qwen3_coder
  <<: *hermes
  parsers:
    vllm:
      tool: [qwen3_coder, qwen3_xml, qwen4, granite_toolcall_parser]
      reasoning: [qwen3, qwen4, nemotron_v3, granite_thinking_parser, minicpmv, holo2]
    sglang:
      tool: [qwen3_coder, qwen4, nanbeige, granite_toolcall_parser]
      reasoning: [qwen3, qwen3-thinking, qwen4, nanbeige, nemotron_3, granite_thinking_parser]
  thinking_prompt: "<|im_start|>assistant\n<think>\n"
  thinking: {enable_thinking: true}
  reasoning: "$text\n</think>\n\n"
  preamble: "$text\n\n"
  call: "<tool_call>\n<function=$name>\n$arguments</function>\n</tool_call>"
  argument: "<parameter=$key>\n$value\n</parameter>\n"

step3p5:
  <<: *qwen3_coder
  parsers:
    vllm: {tool: [step3p5, step5], reasoning: [step3p5, step5]}
    sglang: {tool: [step3p5, step5], reasoning: [step3p5, step5]}
  reasoning: "$text\n</think>\n"

mimo:
  <<: *qwen3_coder
  parsers:
    vllm: {tool: [mimo], reasoning: [mimo]}
    sglang: {tool: [mimo], reasoning: [mimo]}
  thinking_prompt: null
  reasoning: <think>$text</think>
  preamble: $text
  between_calls: ""
  argument: "<parameter=$key>$value</parameter>\n"

seed_oss:
  parsers: {vllm: {tool: [seed_oss], reasoning: [seed_oss]}}
  markers: [<seed:think>, </seed:think>, <seed:tool_call>, </seed:tool_call>]
  special: [<seed:bos>]
  stop: <seed:eos>
  prompt: "<seed:bos>assistant\n"
  reasoning: <seed:think>$text</seed:think>
  preamble: "$text\n"
  call: "<seed:tool_call>\n<function=$name>\n$arguments</function>\n</seed:tool_call>"
  between_calls: "\n"
  argument: "<parameter=$key>$value</parameter>\n"

zyphra:
  <<: *qwen3_coder
  parsers: {vllm: {tool: [zaya, zaya_xml], reasoning: [zaya]}, sglang: {tool: [zyphra_xml]}}
  markers: [<zyphra_tool_call>, </zyphra_tool_call>, <think>, </think>]
  call: "<zyphra_tool_call>\n<function=$name>\n$arguments</function>\n</zyphra_tool_call>"

# Calls as <arg_key> and <arg_value>

glm45: &glm45
  parsers:
    vllm: {tool: [glm45], reasoning: [glm45]}
    sglang: {tool: [glm], reasoning: [glm45]}
  markers: [<think>, </think>, <tool_call>, </tool_call>, <arg_key>, </arg_key>, <arg_value>, </arg_value>]
  special: [<|assistant|>]
  stop: <|observation|>
  prompt: <|assistant|>
  reasoning: "\n<think>$text</think>\n"
  preamble: "$text\n"
  call: "<tool_call>$name\n$arguments</tool_call>"
  between_calls: "\n"
  argument: "<arg_key>$key</arg_key>\n<arg_value>$value</arg_value>\n"

glm47: &glm47
  <<: *glm45
  parsers:
    vllm: {tool: [glm47, ling3], reasoning: [glm47, ling3]}
    sglang: {tool: [glm47, ling3, flint, spark25], reasoning: [glm45, ling3, flint]}
  thinking_prompt: <|assistant|><think>
  reasoning: $text</think>
  preamble: $text
  call: <tool_call>$name$arguments</tool_call>
  between_calls: ""
  argument: <arg_key>$key</arg_key><arg_value>$value</arg_value>

iquest_q1:
  <<: *glm47
  parsers: {sglang: {tool: [iquest_q1], reasoning: [iquest_q1]}}
  markers: [<think>, </think>, <iquest_tool_call>, </iquest_tool_call>, <arg_key>, </arg_key>, <arg_value>,
            </arg_value>]
  call: <iquest_tool_call>$name$arguments</iquest_tool_call>

xing4:
  <<: *glm47
  parsers: {sglang: {tool: [xing4_0], reasoning: [xing4_0]}}
  markers: [<think>, </think>, <tool_call>, </tool_call>, <param_key>, </param_key>, <param_value>,
            </param_value>]
  argument: <param_key>$key</param_key><param_value>$value</param_value>

poolside_v1:
  <<: *glm45
  parsers:
    vllm: {tool: [poolside_v1], reasoning: [poolside_v1]}
    sglang: {tool: [poolside_v1], reasoning: [poolside_v1]}
  markers: [<think>, </think>, <tool_call>, </tool_call>, <assistant>]
  special: []
  stop: </assistant>
  prompt: "<assistant>\n</think>"
  thinking_prompt: "<assistant>\n<think>"
  thinking: {enable_thinking: true}
  reasoning: "\n$text\n</think>\n"

hy_v3: &hy_v3
  <<: *glm45
  parsers:
    vllm: {tool: [hy_v3], reasoning: [hy_v3]}
    sglang: {tool: [hunyuan], reasoning: [hunyuan]}
  markers: [<think>, </think>, <tool_calls>, </tool_calls>, <tool_call>, </tool_call>, <tool_sep>, <arg_key>,
            </arg_key>, <arg_value>, </arg_value>]
  special: []
  stop: <｜hy_eos｜>
  prompt: assistant<think></think>
  thinking_prompt: assistant<think>
  thinking: {reasoning_effort: high}
  reasoning: $text</think>
  preamble: $text
  calls: "<tool_calls>\n$calls\n</tool_calls>"
  call: "<tool_call>$name<tool_sep>\n$arguments</tool_call>"

hy_v4:
  <<: *hy_v3
  parsers: {vllm: {tool: [hy_v4], reasoning: [hy_v4]}}
  calls: <tool_calls>$calls</tool_calls>
  call: <tool_call>$name$arguments</tool_call>
  between_calls: ""
  argument: <arg_key>$key</arg_key><arg_value>$value</arg_value>

k2_horizon:
  parsers:
    vllm: {tool: [k2_horizon], reasoning: [k2_horizon]}
    sglang: {tool: [k2_horizon], reasoning: [k2_horizon]}
  markers: [<ifm|think>, </ifm|think>, <ifm|tool_calls>, </ifm|tool_calls>, <ifm|tool_call>, </ifm|tool_call>,
            <ifm|arg_key>, </ifm|arg_key>, <ifm|arg_value>, </ifm|arg_value>]
  thinking_prompt: "assistant\n<ifm|think>\n"
  reasoning: $text</ifm|think>
  calls: "<ifm|tool_calls>\n$calls\n</ifm|tool_calls>"
  call: "<ifm|tool_call>$name\n$arguments</ifm|tool_call>"
  between_calls: "\n"
  argument: "<ifm|arg_key>$key</ifm|arg_key>\n<ifm|arg_value>$value</ifm|arg_value>\n"

# Calls as <invoke name="NAME">

deepseek_v32: &deepseek_v32
  parsers:
    vllm: {tool: [deepseek_v32], reasoning: [deepseek_v3]}
    sglang: {tool: [deepseekv32], reasoning: [deepseek-v3]}
  markers: [｜DSML｜, <｜Assistant｜>, <think>, </think>]
  stop: <｜end▁of▁sentence｜>
  prompt: <｜Assistant｜></think>
  thinking_prompt: <｜Assistant｜><think>
  thinking: {thinking: true}
  reasoning: $text</think>
  calls: "\n\n<｜DSML｜function_calls>\n$calls\n</｜DSML｜function_calls>"
  call: "<｜DSML｜invoke name=\"$name\">\n$arguments\n</｜DSML｜invoke>"
  between_calls: "\n"
  argument: <｜DSML｜parameter name="$key" string="$is_string">$value</｜DSML｜parameter>
  between_arguments: "\n"

deepseek_v4:
  <<: *deepseek_v32
  parsers:
    vllm: {tool: [deepseek_v4], reasoning: [deepseek_v4]}
    sglang: {tool: [deepseekv4], reasoning: [deepseek-v4]}
  calls: "\n\n<｜DSML｜tool_calls>\n$calls\n</｜DSML｜tool_calls>"

deepseek_v41:
  <<: *deepseek_v32
  parsers:
    vllm: {tool: [deepseek_v41], reasoning: [deepseek_v41]}
    sglang: {tool: [deepseekv41], reasoning: [deepseek-v41]}
  calls: "\n\n<｜DSML｜ calls>\n$calls\n</｜DSML｜ calls>"
  call: "<｜DSML｜ invoke name=\"$name\">\n$arguments\n</｜DSML｜ invoke>"
  argument: <｜DSML｜ parameter name="$key" string="$is_string">$value</｜DSML｜ parameter>

gigachat35:
  <<: *deepseek_v32
  parsers: {sglang: {tool: [gigachat35], reasoning: [gigachat35]}}
  markers: [｜GCML｜, <think>, </think>]
  stop: <|message_sep|>
  prompt: "assistant\n"
  thinking_prompt: "assistant\n<think>"
  thinking: {}
  calls: "<｜GCML｜tool_calls>\n$calls\n</｜GCML｜tool_calls>"
  call: "<｜GCML｜invoke name=\"$name\">\n$arguments\n</｜GCML｜invoke>"
  argument: <｜GCML｜parameter name="$key" string="$is_string">$value</｜GCML｜parameter>

minimax_m2: &minimax_m2
  parsers:
    vllm: {tool: [minimax_m2], reasoning: [minimax_m2]}
    sglang: {tool: [minimax-m2], reasoning: [minimax]}
  markers: [<minimax:tool_call>, </minimax:tool_call>, <think>, </think>]
  stop: "[e~["
  thinking_prompt: "ai\n<think>\n"
  reasoning: "$text\n</think>\n\n"
  preamble: "$text\n"
  calls: "<minimax:tool_call>\n$calls\n</minimax:tool_call>"
  call: "<invoke name=\"$name\">\n$arguments</invoke>"
  between_calls: "\n"
  argument: "<parameter name=\"$key\">$value</parameter>\n"

minimax_m3:
  parsers:
    vllm: {tool: [minimax_m3], reasoning: [minimax_m3]}
    sglang: {tool: [minimax-m3], reasoning: [minimax-m3]}
  markers: ["]<]minimax[>[", <tool_call>, </tool_call>, <mm:think>, </mm:think>]
  stop: "[e~["
  thinking_prompt: "ai\n<mm:think>"
  thinking: {thinking_mode: enabled}
  reasoning: $text</mm:think>
  calls: "]<]minimax[>[<tool_call>\n$calls\n]<]minimax[>[</tool_call>"
  call: ']<]minimax[>[<invoke name="$name">$arguments]<]minimax[>[</invoke>'
  between_calls: "\n"
  argument: "]<]minimax[>[<$key>$value]<]minimax[>[</$key>"
  array: $items
  item: "]<]minimax[>[<item>$value]<]minimax[>[</item>"
  mapping: $arguments

dots:
  <<: *minimax_m2
  parsers: {vllm: {tool: [dots]}, sglang: {tool: [dots], reasoning: [dots]}}
  markers: [<dots_function_call>, </dots_function_call>, <think>, </think>]
  stop: <|endofassistant|>
  thinking_prompt: "assistant\n<think>\n"
  calls: "<dots_function_call>\n$calls\n</dots_function_call>"

ernie55:
  <<: *minimax_m2
  parsers: {sglang: {tool: [ernie55], reasoning: [ernie55]}}
  markers: [<ernie:tool_call>, </ernie:tool_call>, <ernie:think>, </ernie:think>]
  stop: <|ernie:im_end|>
  thinking_prompt: "assistant\n<ernie:think>\n"
  reasoning: "$text\n</ernie:think>\n"
  calls: "<ernie:tool_call>\n$calls\n</ernie:tool_call>"

step3:
  parsers:
    vllm: {tool: [step3], reasoning: [step3]}
    sglang: {tool: [step3], reasoning: [step3]}
  markers: [<think>, </think>]
  special: [<｜tool_calls_begin｜>, <｜tool_calls_end｜>, <｜tool_call_begin｜>, <｜tool_call_end｜>, <｜tool_sep｜>]
  stop: <|EOT|>
  thinking_prompt: "assistant\n<think>\n"
  reasoning: "$text\n</think>\n"
  calls: <｜tool_calls_begin｜>$calls<｜tool_calls_end｜>
  call: <｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="$name">$arguments</steptml:invoke><｜tool_call_end｜>
  argument: <steptml:parameter name="$key">$value</steptml:parameter>

muse_glimmer:
  parsers:
    vllm: {tool: [muse_glimmer, muse], reasoning: [muse_glimmer, muse]}
    sglang: {tool: [muse], reasoning: [muse]}
  special: [<|start|>, <|message|>, <|eom|>]
  stop: <|eot|>
  prompt: <|start|>assistant
  reasoning: " to=self<|message|>$text<|eom|><|start|>assistant"
  content: " to=user<|message|>$text"
  preamble: null
  call: " to=$name<|message|><atem:function_calls>\n<atem:invoke name=\"$name\">\n$arguments</atem:invoke>\n\
    </atem:function_calls>"
  between_calls: <|eom|><|start|>assistant
  argument: "<atem:parameter name=\"$key\">$value</atem:parameter>\n"

# Other ways to write calls

minicpm5:
  parsers: {vllm: {tool: [minicpm5]}, sglang: {tool: [minicpm5]}}
  special: [<function, </function>, <param, </param>]
  preamble: "$text\n"
  call: <function name="$name">$arguments</function>
  between_calls: "\n"
  argument: <param name="$key">$value</param>

kimi_k3:
  parsers:
    vllm: {tool: [kimi_k3], reasoning: [kimi_k3]}
    sglang: {tool: [kimi_k3], reasoning: [kimi_k3]}
  special: [<|open|>, <|close|>, <|sep|>]
  stop: <|end_of_msg|>
  prompt: <|open|>response<|sep|>
  thinking_prompt: <|open|>think<|sep|>
  thinking: {thinking: true}
  reasoning: $text<|close|>think<|sep|><|open|>response<|sep|>
  content: $text<|close|>response<|sep|><|close|>message<|sep|>
  calls: <|close|>response<|sep|><|open|>tools<|sep|>$calls<|close|>tools<|sep|><|close|>message<|sep|>
  call: <|open|>call tool="$name" index="$number"<|sep|>$arguments<|close|>call<|sep|>
  argument: <|open|>argument key="$key" type="$type"<|sep|>$value<|close|>argument<|sep|>

gemma4: &gemma4
  parsers:
    vllm: {tool: [gemma4], reasoning: [gemma4]}
    sglang: {tool: [gemma4], reasoning: [gemma4]}
  special: [<|channel>, <channel|>, <|tool_call>, <tool_call|>, '<|"|>', <|turn>]
  stop: <turn|>
  prompt: "<|turn>model\n"
  thinking: {enable_thinking: true}
  reasoning: "<|channel>thought\n$text\n<channel|>"
  call: <|tool_call>call:$name{$arguments}<tool_call|>
  argument: $key:$value
  between_arguments: ","
  string: <|"|>$text<|"|>
  array: "[$items]"
  mapping: "{$arguments}"

functiongemma:
  <<: *gemma4
  parsers: {vllm: {tool: [functiongemma]}}
  special: [<start_function_call>, <end_function_call>, <escape>]
  stop: <end_of_turn>
  prompt: "model\n"
  thinking: {}
  reasoning: null
  call: <start_function_call>call:$name{$arguments}<end_function_call>
  string: <escape>$text<escape>

# Reasoning alone

think:
  parsers: {sglang: {reasoning: [gigachat4]}}
  markers: [<think>, </think>]
  thinking_prompt: "assistant\n<think>"
  reasoning: $text</think>

kimi_vl:
  parsers: {sglang: {reasoning: [kimi]}}
  reasoning: ◁think▷$text◁/think▷
