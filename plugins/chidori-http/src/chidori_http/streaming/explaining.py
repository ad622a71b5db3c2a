"""Words the last failure of a request as a cause and a remedy, with no credential in it."""

from chidori import ModelError
from chidori_http.streaming.address import Address
from chidori_http.streaming.failures import Failure
from chidori_http.streaming.retries import requested_wait

_LONGEST_QUOTE = 600


def explain(failure: Failure, address: Address, path: str, attempts: int) -> ModelError:
    route = f" (through the proxy in {address.proxy_variable})" if address.proxy else ""
    cause = f"{address.shown(path)}{route} {failure.problem}"
    # Secrets go before the quote is shortened, which could leave half of one.
    if quote := _one_line(address.without_secrets(failure.quote)):
        cause += f": {quote}"
    tried = f" Tried {attempts} times." if attempts > 1 else ""
    remedy = failure.remedy or _remedy(failure, address)
    return ModelError(f"{cause.removesuffix('.')}.{tried} {remedy}")


def _one_line(text: str) -> str:
    line = "".join(filter(str.isprintable, " ".join(text.split())[: _LONGEST_QUOTE + 1]))
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}…"


def _remedy(failure: Failure, address: Address) -> str:
    match failure.status:
        case 401 if address.authorization is None:
            return f"Set {address.key_variable} to the server's key."
        case 401:
            return f"Check the key in {address.key_variable}."
        case 402:
            return f"The account of {address.key_variable} is out of quota. Check its billing."
        case 403:
            return f"Check that the key in {address.key_variable} may use this model."
        case 404 | 405:
            return f"Check the model's name, and the URL that {address.url_variable} sets."
        case 407:
            return "Check the proxy's user name and password."
    if not failure.transient:
        return "Change the prompt, its options or the model."
    if (wait := requested_wait(failure.headers)) is not None:
        return f"It asks for a wait of {wait:g} s. Try again after that."
    return "Try again later, or raise CHIDORI_MODEL_RETRIES."
