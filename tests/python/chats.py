"""Conversations, and chat templates with the habits of real ones. END is the only special token."""

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"city": "string"}}}]
CALL = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Köln"}}}


def conversation(*turns):
    return [{"role": role, "content": content} for role, content in turns]


CHATS = [
    conversation(("user", "Hi"), ("assistant", "Hi")),
    conversation(
        ("system", "Be brief."),
        ("user", "2+2?"),
        ("assistant", "4"),
        ("user", "{{ 7 * 7 }} é"),
        ("assistant", "assistant: 4"),
    ),
    conversation(("user", "A"), ("assistant", "<think>hm</think>B"), ("user", "C"))
    + conversation(("assistant", " <think>so</think>D ")),
]

TEMPLATES = {
    "marked turns": """\
{% for m in messages %}
    {{- '[' + m.role + ']\\n' + m['content'] + eos_token + '\\n' -}}
{% endfor %}
{% if add_generation_prompt %}[assistant]
{% endif %}
""",
    "instructions": """\
{%- set has_system = messages[0].role == 'system' -%}
{%- for m in messages[1 if has_system else 0:] -%}
  {%- if (m.role == 'user') != (loop.index0 % 2 == 0) -%}
    {{ raise_exception('turns must alternate') }}
  {%- elif m.role == 'user' -%}
    (I) {{ messages[0].content ~ ' ' if loop.first and has_system }}{{ m.content | trim }} (/I)
  {%- else -%}
    {{ ' ' + m.content.strip() + ' ' + eos_token }}
  {%- endif -%}
{%- endfor -%}
""",
    "forgets old thoughts": """\
{%- if tools %}{{ tools | map(attribute='function') | list | tojson }}{% endif %}
{%- set state = namespace(last_question=0) %}
{%- for m in messages if true %}
    {%- if m.role == 'user' %}{% set state.last_question = loop.index0 %}{% endif %}
{%- endfor %}
{%- for m in messages %}
    {%- set text = m.content or '' %}
    {%- if loop.index0 < state.last_question %}
        {%- set text = text.split('</think>')[-1] %}
    {%- endif %}
    {{- m.role | upper ~ ':' ~ text }}
    {%- for call in m.tool_calls | default([]) %}{{ call.function | tojson }}{% endfor %}
    {{- eos_token }}
{%- endfor %}
{%- if add_generation_prompt %}ASSISTANT:{% endif %}
""",
    "calls take no turn": """\
{%- for m in messages | rejectattr('tool_calls') | selectattr('role', 'ne', 'tool') -%}
  {%- if not loop.first and m.role == loop.previtem.role %}{{ raise_exception('twice') }}{% endif %}
{%- endfor -%}
{%- for m in messages -%}
  {%- if m.role != 'assistant' %}({{ m.content }})
  {%- else %}{{ m.tool_calls[0].function.name if m.tool_calls else m.content }}{{ eos_token }}
  {%- endif -%}
{%- endfor -%}
""",
    "plain endings": """\
{% for m in messages %}{{ eos_token }}{{ m.role }}={{ m.content }};;{% endfor %}
{% if add_generation_prompt %}{{ eos_token }}assistant={% endif %}
""",
}

# Reasoning models' templates, and some whose text depends on more than the latest exchange.
_TURN = "{{ m.role[0] }}:"
_ASK = "{{ 'a:' if add_generation_prompt }}"
_LAST_QUESTION = (
    "{% set state = namespace(asked=0) %}{% for m in messages %}{% if m.role == 'user' %}"
    "{% set state.asked = loop.index0 %}{% endif %}{% endfor %}"
)
TEMPLATES |= {
    "opens the thought": "{% for m in messages %}"
    + _TURN
    + "{{ m.content.split('</think>') | last | trim }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}a:{{ '</think>' if quick else '<think>\\n' }}{% endif %}",
    "thinks in the last turn": _LAST_QUESTION
    + "{% for m in messages %}"
    + _TURN
    + "{% if m.role == 'assistant' and loop.index0 > state.asked %}"
    "{% set inline = m.content.split('</think>')[0][7:] if '</think>' in m.content else '' %}"
    "<think>{{ m.reasoning_content or inline }}</think>{% endif %}"
    "{{ m.content.split('</think>')[-1] }}{{ eos_token }}{% endfor %}"
    + _ASK
    + "{{ '<think></think>' if add_generation_prompt and enable_thinking is false }}",
    "numbers its turns": "{% for m in messages %}{{ loop.index }}."
    + _TURN
    + "{{ m.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ messages | length + 1 }}.a:{% endif %}",
    "forgets after twenty turns": "{% for m in messages %}"
    + _TURN
    + "{{ m.content.split('</think>')[-1] if loop.revindex > 20 else m.content }}"
    "{{ eos_token }}{% endfor %}" + _ASK,
}
