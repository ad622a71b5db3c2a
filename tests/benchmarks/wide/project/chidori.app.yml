agents:
  - {name: yearly, agent: short.py, schedule: "@yearly"}
  - {name: reader, agent: long.py, input: {then: read}, keep_alive: true}
routes:
  - {path: /hooks/run, run: short.py}
  - {path: /hooks/mail, agent: reader, signal: go}
