def agent(messages):
    transcript = []
    for message in messages:
        transcript.append({"role": "user", "text": message})
        transcript.append({"role": "assistant", "text": prompt(message)})
    return {"transcript": transcript}
