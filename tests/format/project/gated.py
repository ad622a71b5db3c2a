import chidori


@chidori.effect
def ship(order: str) -> str:
    return f"shipped {order}"


@chidori.agent
async def main() -> list:
    return [await ship("A1"), await ship("B2")]
