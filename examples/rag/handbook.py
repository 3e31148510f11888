"""Answer questions from a handbook, by its nearest passage. It knows nothing of forge-lcdl."""

import openai

PASSAGES = [
    "Staff have 28 days of holiday a year, and may carry five of them over.",
    "Expenses are paid back within two weeks, if they come with a receipt.",
    "The office opens at eight, and closes at six.",
]


class Handbook:
    def __init__(self):
        self.client = openai.OpenAI()
        self.vectors = self.embed(PASSAGES)

    def embed(self, texts):
        reply = self.client.embeddings.create(model="text-embedding-3-small", input=texts)
        return [each.embedding for each in reply.data]

    def find(self, question):
        (asked,) = self.embed([question])
        closeness = [sum(a * b for a, b in zip(asked, vector, strict=True)) for vector in self.vectors]
        return PASSAGES[closeness.index(max(closeness))]

    def answer(self, question, passage):
        messages = [
            {"role": "system", "content": f"Answer in one sentence, from this passage alone: {passage}"},
            {"role": "user", "content": question},
        ]
        return self.client.chat.completions.create(model="gpt-4.1-mini", messages=messages).choices[0].message.content
