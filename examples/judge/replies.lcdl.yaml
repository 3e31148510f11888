# SmolLM2-360M-Instruct answers, and SmolLM2-1.7B-Instruct judges. The recording holds their real replies.
# Both are far smaller than the models that you would use.
task:
  id: reply
  system: You work in a shop's support team. Answer in one or two short sentences.
  prompt: "{{ text }}"
models: [SmolLM2-360M-Instruct]
judge: {model: SmolLM2-1.7B-Instruct}
params: {max_tokens: 120}
recording: replies.jsonl
gate: {min_pass_rate: 0.5}
cases:
  - id: late
    input: {text: My parcel is a week late.}
    expect: {$judge: Apologises, $max_length: 400}
  - id: thanks
    input: {text: "Thank you, the new kettle works well."}
    expect: {$judge: Is friendly, $max_length: 400}
  - id: password
    input: {text: I forgot my password.}
    expect: {$judge: Is about the password, $not: {$contains: {$ignore_case: refund}}}
  - id: refund
    input: {text: "Can I have my money back?"}
    expect: {$judge: Promises no refund, $max_length: 400}
  - id: crash
    input: {text: Your app crashes when I open it.}
    expect: {$judge: Offers help or suggests a fix, $max_length: 400}
  - id: rude
    input: {text: Your shop is useless.}
    expect: {$judge: Is polite, $max_length: 400}
