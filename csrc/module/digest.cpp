// On its own, because any edit to any source recompiles it.
namespace pcssl {

const char* source_digest() { return PCSSL_SOURCE_DIGEST; }

}  // namespace pcssl
